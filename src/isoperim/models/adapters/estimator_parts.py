"""From a scikit-learn model or a booster to the parts that a proof reads."""

from dataclasses import replace
from functools import partial
from typing import Any

from isoperim.models.adapters.estimator_weights import read_steps
from isoperim.models.adapters.pipelines import (
    ENCODERS,
    LINEAR,
    SCALERS,
    SELECTORS,
    find_unsupported_step,
    get_branches,
    iterate_steps,
    leaves_numbers_alone,
    own_library,
    own_name,
    structure_of,
)
from isoperim.models.affine_map import AffineMap
from isoperim.models.forests.ensemble import Ensemble
from isoperim.models.forests.of_lightgbm import of_lightgbm
from isoperim.models.forests.of_sklearn import READERS
from isoperim.models.forests.of_xgboost import of_xgboost
from isoperim.models.networks.network import Network
from isoperim.models.networks.of_sklearn import of_perceptron
from isoperim.models.structure import Opaque, Structure

BOOSTERS = {"xgboost": of_xgboost, "lightgbm": of_lightgbm}


def parts_of(model: Any, structure: Structure) -> Ensemble | Network:
    if reason := find_unsupported_step(model):
        raise Opaque(reason)
    if structure.affine:  # This is called only if the linear verifier has declined the model.
        raise Opaque("its predictions differ from those that its linear weights give")
    *before, last = iterate_steps(model)
    steps = tuple(step.transform for step in before)
    if own_name(last) == "MLPClassifier":
        from sklearn.pipeline import make_pipeline

        if before and not structure_of(make_pipeline(*before), model.n_features_in_).affine:
            raise Opaque("the steps before its network are not all affine")
        identity = AffineMap.make_identity(last.n_features_in_)
        read_input_map = partial(read_steps, before, identity)
        return replace(of_perceptron(last), steps=steps, read_input_map=read_input_map)
    reader = BOOSTERS.get(own_library(last) or "") or READERS.get(own_name(last) or "")
    if own_name(last) in LINEAR and before:
        raise Opaque("the steps before its linear model are not all known to be affine")
    if reader is None:
        raise Opaque(f"there is no proof for {_described(last)}")
    if not structure.traced:
        raise Opaque("it encodes values that another step has computed")
    for step in before:
        _check_columnwise(step)
    ensemble = reader(last)
    return replace(ensemble, steps=(*steps, *ensemble.steps))


def _check_columnwise(step: Any) -> None:
    """Each output must depend on one column, and follow its order unless that is a category."""
    name = own_name(step)
    if name == "ColumnTransformer":
        for branch, *_ in get_branches(step):
            for part in iterate_steps(branch):
                _check_columnwise(part)
    elif name not in (*SCALERS, *ENCODERS, *SELECTORS) and not (
        name == "SimpleImputer" and leaves_numbers_alone(step)
    ):
        raise Opaque(f"its rows pass through {_described(step)}")


def _described(step: Any) -> str:
    return f"{'' if own_library(step) else 'an altered '}{type(step).__name__}"
