"""From an experiment's table to a plan, or to a verdict and the next batch."""
