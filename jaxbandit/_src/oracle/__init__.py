"""How hard an instance is, and how to split the samples."""
