"""How many samples an experiment needs, and how to split them."""
