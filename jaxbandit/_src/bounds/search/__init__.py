"""The search for hard instances."""
