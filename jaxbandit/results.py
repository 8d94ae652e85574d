"""What all results share."""

from jaxbandit._src.core.results import Result

__all__ = ["Result"]
