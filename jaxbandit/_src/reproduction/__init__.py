"""The claims of the two documents, recomputed."""
