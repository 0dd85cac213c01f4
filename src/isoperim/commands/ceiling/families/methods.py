"""The families by name, and which of them `auto` tries."""

from collections.abc import Callable

from isoperim.commands.ceiling.families import convolutional, linear, network, prototypes, trees
from isoperim.commands.ceiling.families.lesson import Lesson, Recipe
from isoperim.geometry.metrics import Metric
from isoperim.support.errors import InputError
from isoperim.support.text import listed

FAMILIES: dict[str, Callable[[Lesson], list[Recipe]]] = {
    "constant": linear.constant_recipes,
    "linear": linear.recipes,
    "trees": trees.recipes,
    "network": network.recipes,
    "prototypes": prototypes.recipes,
    "convolutional": convolutional.recipes,
}
PLAIN = ("constant", "linear")
STEADY = (*PLAIN, "trees")
"""These vary least from fit to fit, so another family must beat them by more than a hair."""


def families_for(method: str, metric: Metric) -> tuple[str, ...]:
    """`auto` needs nothing but the core's own libraries."""
    if (name := str(method).lower()) == "auto":
        return (*STEADY, "network", *["prototypes"] * metric.curved)
    if name not in FAMILIES:
        raise InputError(f"Unknown method {method!r}; choose one of {listed(['auto', *FAMILIES])}.")
    return (name,)
