"""Budgets, schedules and worst cases."""
