"""Work that does not fit in memory."""
