"""An audit's bounds as functions of eps, shared by its table and its plot."""

from collections.abc import Sequence

import numpy as np

from isoperim.commands.audit.result import Audit
from isoperim.commands.floor.result import Floor
from isoperim.support.arrays import Floats


def compute_floor_curve(floors: Sequence[Floor], eps: Floats) -> Floats:
    """The highest lower bound that any of `floors` proves at each eps; 0 if there are none."""
    return np.asarray(np.max([np.zeros(len(eps)), *(floor.loss_at(eps) for floor in floors)], 0))


def compute_certified_curve(result: Audit, eps: Floats) -> Floats:
    """The model's certified risk at each eps; 1 if it has no certificate."""
    errors = result.evidence.errors
    if errors is None or errors.certified is None:
        return np.ones(len(eps))
    return np.array([errors.share(~errors.proved_at(radius)) for radius in eps])


def compute_ceiling_curve(curve: Sequence[Audit], models: Sequence[Audit], eps: Floats) -> Floats:
    """An upper bound on the best classifier's risk: the lowest certified risk of any classifier.

    The classifiers are those trained for `curve`, and the audited `models`. A trained one may be
    certified on only half of the floor's rows, so sampling error can put it below the floor.
    """
    trained = np.min([result.ceiling.risk_at(eps) for result in curve if result.ceiling], axis=0)
    floor = compute_floor_curve([result.floor for result in curve if result.floor], eps)
    certified = [compute_certified_curve(model, eps) for model in models]
    return np.asarray(np.min([np.maximum(trained, floor), *certified], axis=0))
