"""The cheapest rewards on which an algorithm errs."""
