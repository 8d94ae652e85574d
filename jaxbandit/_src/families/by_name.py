"""The built-in families, under the names that commands and certificates use."""

from jaxbandit._src.families.bernoulli import Bernoulli
from jaxbandit._src.families.exponential import Exponential
from jaxbandit._src.families.family import Family
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.families.poisson import Poisson

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Gaussian, Bernoulli, Poisson, Exponential)
}
