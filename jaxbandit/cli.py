"""The `jaxbandit` command."""

from jaxbandit._src.cli.app import main

__all__ = ["main"]
