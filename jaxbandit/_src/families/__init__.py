"""Families of distributions, their rewards, and histories of those."""
