"""Concave max-min problems over the simplex. Every function sees one game, and no bandit."""
