"""Every numeric claim of Degenne (2023) and of Rebeschini's Lecture 16, recomputed."""

from jaxbandit._src.reproduction.claims import Claim, Figure
from jaxbandit._src.reproduction.report import write_report
from jaxbandit._src.reproduction.sections import SECTIONS, Findings, recompute

__all__ = ["SECTIONS", "Claim", "Figure", "Findings", "recompute", "write_report"]
