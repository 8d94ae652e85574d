"""Exact errors of static allocations."""
