"""The values that each mutable categorical feature may take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isoperim.data.dataset import Dataset
from isoperim.data.dummies import NO_MEMBER
from isoperim.data.extent import MIN_INFERENCE_VALUES, Extent
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError
from isoperim.support.text import cell_text, listed, option, parse_number, quoted
from isoperim.threat.features import find_immutable_features
from isoperim.threat.model import ThreatModel

MAX_PRINTED_CATEGORIES = 30


@dataclass(frozen=True)
class CategoryDomain:
    masks: Mapping[int, Array]
    """For each restricted feature, which codes an attacker may choose."""
    unconfirmed: tuple[int, ...]
    """One-hot groups whose last code, all zeros, may or may not be a dropped level."""
    notes: tuple[str, ...]


def unite_categories(dataset: Dataset, model: ThreatModel) -> Dataset:
    """Give each mutable categorical feature a code for every known or declared value.

    New codes follow the data's, so the rows stay as they are.
    """
    declared = _get_declared_values(dataset, model)
    is_immutable = find_immutable_features(dataset, model)
    categories, spellings = dict(dataset.categories), dict(dataset.spellings)
    for feature in (feature for feature in dataset.spellings if not is_immutable[feature]):
        values = dict(zip(categories[feature], spellings[feature], strict=True))
        _add_values(values, dataset.known_categories.get(feature, ()))
        new_values = [v for v in declared.get(feature, ()) if _find_code(v, values) is None]
        if not any(isinstance(value, str) for value in values.values()):
            new_values = [parse_number(value) for value in new_values]
        _add_values(values, new_values)
        categories[feature], spellings[feature] = tuple(values), tuple(values.values())
    test = dataset.test and replace(dataset.test, categories=categories, spellings=spellings)
    return replace(dataset, categories=categories, spellings=spellings, test=test)


def resolve_category_domain(
    dataset: Dataset, model: ThreatModel, extent: Extent, is_immutable: Array
) -> CategoryDomain:
    """Apply `categories=` to a data set that `unite_categories` has completed."""
    declared = _get_declared_values(dataset, model)
    if immutable := [feature for feature in declared if is_immutable[feature]]:
        raise InputError(
            f"{option('categories')} names {listed(dataset.feature_names(immutable))}, which "
            f"cannot change. Give it a budget in {option('budget')}, or leave it out."
        )
    masks, unconfirmed, searched = {}, [], []
    for feature in (feature for feature in sorted(dataset.categories) if not is_immutable[feature]):
        texts, [name] = dataset.categories[feature], dataset.feature_names([feature])
        mask = np.ones(len(texts), bool)
        if feature in declared:
            values = dict(zip(texts, dataset.spellings.get(feature, texts), strict=True))
            mask = _build_mask(name, declared[feature], values)
        elif name in dataset.dummies and _lacks_zero_level(extent, feature, len(texts)):
            mask[-1] = False
            unconfirmed.append(feature)
        if not mask.all():
            masks[feature] = mask
        allowed = (text for text, is_allowed in zip(texts, mask, strict=True) if is_allowed)
        searched.append(f"{name} ({quoted(allowed, MAX_PRINTED_CATEGORIES)})")
    notes = [f"Categories searched: {listed(searched, len(searched))}."] * bool(searched)
    if unconfirmed:
        notes.append(
            f"No row is all zeros in {listed(dataset.feature_names(unconfirmed))}. In case that is "
            f"a dropped level, certificates cover it and examples avoid it. To settle this, list "
            f"the levels in {option('categories')}, with {NO_MEMBER} for a dropped one."
        )
    return CategoryDomain(masks, tuple(unconfirmed), tuple(notes))


def _lacks_zero_level(extent: Extent, feature: int, level_count: int) -> bool:
    """Whether enough rows were seen, and none of them has the group's last code."""
    value_count = len(extent.keys) - extent.gaps[feature]
    return bool(value_count >= MIN_INFERENCE_VALUES and extent.highs[feature] < level_count - 1)


def _get_declared_values(dataset: Dataset, model: ThreatModel) -> dict[int, Sequence[Any]]:
    declared = model.categories or {}
    features = dataset.feature_numbers(list(declared), option("categories"))
    if numeric := [feature for feature in features if feature not in dataset.categories]:
        raise InputError(
            f"{option('categories')} names {listed(dataset.feature_names(numeric))}, which was "
            f"read as a quantity. Read it with {option('categorical')}."
        )
    return dict(zip(features, declared.values(), strict=True))


def _add_values(values: dict[str, Any], new_values: Iterable[Any]) -> None:
    """Add the values that `values`, a mapping from display texts to values, lacks."""
    present = set(values.values())
    for value in new_values:
        if value not in present:
            text = cell_text(value)
            values[repr(str(value)) if text in values else text] = value
            present.add(value)


def _find_code(value: Any, values: Mapping[str, Any]) -> int | None:
    """The index of the exact value, or else of its text, or else of its text in any letter case."""
    text, texts = cell_text(value), list(values)
    if value in (spellings := list(values.values())):
        return spellings.index(value)
    if text in values:
        return texts.index(text)
    codes = [code for code, other in enumerate(texts) if other.casefold() == text.casefold()]
    return codes[0] if len(codes) == 1 else None


def _build_mask(name: str, declared: Sequence[Any], values: Mapping[str, Any]) -> Array:
    mask = np.zeros(len(values), bool)
    for value in declared:
        code = _find_code(value, values)
        code = _find_code(parse_number(value), values) if code is None else code
        if code is None:
            raise InputError(
                f"{option('categories')} gives {value!r} for {name}, whose levels are "
                f"{quoted(values, MAX_PRINTED_CATEGORIES)}. Choose among those."
            )
        mask[code] = True
    return mask
