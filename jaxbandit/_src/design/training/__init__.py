"""The worst case of a batched rule, and training against it."""
