"""What a task or an algorithm of your own can declare about itself."""

from jaxbandit._src.core.capabilities import (
    Capability,
    errors_are_pieces,
    formulas_hold,
    rate,
    static,
)

__all__ = ["Capability", "errors_are_pieces", "formulas_hold", "rate", "static"]
