"""Lower bounds on every algorithm's difficulty ratio."""
