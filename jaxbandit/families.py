"""One-parameter exponential families, parametrised by the mean."""

from jaxbandit._src.families.bernoulli import Bernoulli
from jaxbandit._src.families.by_name import FAMILIES
from jaxbandit._src.families.exponential import Exponential
from jaxbandit._src.families.family import Family, Move, Point, Setting
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.families.poisson import Poisson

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
