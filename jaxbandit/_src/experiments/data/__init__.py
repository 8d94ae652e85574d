"""Reading the table of an experiment, and what it shows of its own premises."""
