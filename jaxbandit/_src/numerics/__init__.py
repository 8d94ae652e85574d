"""Elementary and special functions, roots and random draws."""
