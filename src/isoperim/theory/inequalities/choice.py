"""The choice between the sharpest known inequality and the one that the paper states."""

from isoperim.support.errors import InputError
from isoperim.theory import arguments
from isoperim.theory.inequalities.base import Inequality
from isoperim.theory.inequalities.concentration import PublishedTwoSteps, TwoSteps
from isoperim.theory.inequalities.martingale import Talagrand
from isoperim.theory.spaces.base import Space
from isoperim.theory.spaces.hamming import Product


def is_sharp(form: str) -> bool:
    return arguments.choice("form", form, ("sharp", "paper")) == "sharp"


def risk_inequality(space: Space, form: str) -> Inequality:
    """What links risk, eps and adversarial risk. For products the paper has a lemma of its own."""
    if not is_sharp(form) and isinstance(space, Product):
        return Talagrand(space.dim)
    return general_inequality(space, form)


def general_inequality(space: Space, form: str) -> Inequality:
    return _checked(space).inequality if is_sharp(form) else published(space)


def published(space: Space) -> PublishedTwoSteps:
    """The paper's general theorems, given a space's Levy constants or concentration function."""
    inequality = (_checked(space).levy or space).inequality
    if not isinstance(inequality, TwoSteps):
        raise InputError(
            f"The paper's form needs a normal Levy family, and the {space.description}, is not "
            "one. Use the sharp form."
        )
    return PublishedTwoSteps(inequality.decay)


def _checked(space: object) -> Space:
    if not isinstance(space, Space):
        raise InputError(f"space is {space!r:.60}; it must be one such as theory.Gaussian(784).")
    return space
