"""Reading tables, and writing files whole."""
