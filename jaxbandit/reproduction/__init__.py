"""Every numeric claim of Degenne (2023) and of Rebeschini's Lecture 16, recomputed."""

from jaxbandit.reproduction.claims import Claim, Figure
from jaxbandit.reproduction.report import write_report
from jaxbandit.reproduction.sections import SECTIONS, Findings, recompute

__all__ = ["SECTIONS", "Claim", "Figure", "Findings", "recompute", "write_report"]
