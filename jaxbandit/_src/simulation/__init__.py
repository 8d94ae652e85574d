"""Ask, draw and tell, over many runs."""
