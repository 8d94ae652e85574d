"""The `jaxbandit` command."""
