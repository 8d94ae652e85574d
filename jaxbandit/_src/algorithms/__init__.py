"""A file an algorithm, with stopping rules and rounding."""
