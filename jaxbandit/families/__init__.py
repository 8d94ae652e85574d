"""One-parameter exponential families, parametrised by the mean."""

from jaxbandit.families.base import Family, Move, Point, Setting
from jaxbandit.families.bernoulli import Bernoulli
from jaxbandit.families.exponential import Exponential
from jaxbandit.families.gaussian import Gaussian
from jaxbandit.families.poisson import Poisson

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Gaussian, Bernoulli, Poisson, Exponential)
}

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Exponential",
    "Family",
    "Gaussian",
    "Move",
    "Point",
    "Poisson",
    "Setting",
]
