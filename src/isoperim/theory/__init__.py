"""Theorems on what a known space forces on every classifier and every learner.

Numbered results are from "The Curse of Concentration in Robust Learning", by Mahloujifar, Diochnos
and Mahmoody. docs/theory.md maps each to its function and lists the errata.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
