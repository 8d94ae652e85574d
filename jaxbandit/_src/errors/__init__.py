"""The probability of a wrong answer."""
