"""Pytrees, named axes, capabilities, checks of input, statuses and results."""
