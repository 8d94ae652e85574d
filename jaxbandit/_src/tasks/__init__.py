"""The questions asked about the means, and the ways to get them wrong."""
