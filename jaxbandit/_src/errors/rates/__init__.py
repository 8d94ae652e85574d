"""The rates at which errors fall."""
