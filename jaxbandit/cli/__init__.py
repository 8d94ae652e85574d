"""The `jaxbandit` command."""

from jaxbandit.cli.app import main

__all__ = ["main"]
