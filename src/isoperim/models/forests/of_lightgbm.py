"""LightGBM's trees, from its dump. It compares and adds in float64."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from isoperim.models.adapters.boosters import read_booster_categories
from isoperim.models.forests.booster_allowlists import (
    LIGHTGBM_MODEL,
    LIGHTGBM_NODE,
    LIGHTGBM_OBJECTIVE,
    LIGHTGBM_PARAMETERS,
    check_fields,
)
from isoperim.models.forests.ensemble import Ensemble, Splits, encode_categories
from isoperim.models.structure import Opaque
from isoperim.support.arrays import Array

LINKS = dict.fromkeys(("binary", "multiclass", "cross_entropy"), "logit") | {"regression": "plain"}
ZERO = float(np.float32(1e-35))  # LightGBM's kZeroThreshold.
MAX_EXACT_INTEGER = 2**24  # In float32.


def of_lightgbm(model: Any) -> Ensemble:
    booster = getattr(model, "booster_", model)
    dump = booster.dump_model()  # It ends at the best iteration, as predict does.
    objective, *words = dump.get("objective", "custom").split()
    settings = dict(word.partition(":")[::2] for word in words)
    if objective not in LINKS or "sqrt" in settings:
        raise Opaque(f"it is LightGBM's with the objective {dump.get('objective', 'custom')}")
    check_fields(dump, LIGHTGBM_MODEL, "LightGBM model field")
    check_fields(settings, LIGHTGBM_OBJECTIVE, "LightGBM objective setting")
    if is_wrapped := booster is not model:  # The wrapper passes its parameters to every predict.
        check_fields(model.get_params(deep=False), LIGHTGBM_PARAMETERS, "LightGBM parameter")
    roots, count = (
        [tree["tree_structure"] for tree in dump["tree_info"]],
        dump["num_tree_per_iteration"],
    )
    sigmoid = float(settings.get("sigmoid", 1))
    # The dump rounds `sigmoid` to 6 digits. A booster that is still in training uses all digits.
    if "sigmoid" in settings and hasattr(booster, "train_set"):
        sigmoid = float(booster.params.get("sigmoid", sigmoid))
    factor = sigmoid * (count / len(roots) if dump["average_output"] else 1)
    trees = [_splits(root, factor, n % count + (count == 1)) for n, root in enumerate(roots)]
    return Ensemble(
        trees,
        np.zeros(max(2, count)),
        LINKS[objective],
        steps=(_cast_integer_array,) if _has_large_split_values(trees) else (),
        flushed=ZERO,
        convert_batch=partial(
            _convert_batch,
            booster.pandas_categorical,
            read_booster_categories(model)[1],
            is_wrapped,
        ),
        truncated_inputs=sorted({int(tree.inputs[node]) for tree in trees for node in tree.sets}),
        predict_margins=partial(_predict_margins, model, factor),
    )


def _has_large_split_values(trees: Sequence[Splits]) -> bool:
    """Whether rounding an integer to float32 can change the side of any split."""
    sizes = np.abs(np.concatenate([[], *(tree.thresholds for tree in trees)]))
    max_code = max((max(codes) for tree in trees for codes in tree.sets.values()), default=0)
    # A split that only separates missing values has the threshold 1e300.
    return bool(sizes[sizes < 2.0**65].max(initial=max_code) >= MAX_EXACT_INTEGER)


def _cast_integer_array(batch: Any) -> Any:
    """LightGBM casts an integer array to float32. A frame is widened, and keeps its values."""
    is_integer_array = isinstance(batch, np.ndarray) and batch.dtype.kind in "iu"
    return batch.astype(np.float32) if is_integer_array else batch


def _convert_batch(
    category_lists: Sequence[Sequence[Any]] | None,
    identified_indices: Collection[int],
    is_wrapped: bool,
    batch: Any,
) -> Any:
    """Cast non-standard arrays, and encode the k-th categorical column with the k-th list."""
    if isinstance(batch, np.ndarray):
        # The wrapper's validation has already cast an object array to float64.
        is_cast = batch.dtype.char == "g" or (batch.dtype.kind == "O" and not is_wrapped)
        return batch.astype(np.float32) if is_cast else batch
    if not hasattr(batch, "iloc"):
        return batch
    indices = [index for index, dtype in enumerate(batch.dtypes) if dtype.name == "category"]
    batch = batch.copy(deep=False)
    for index, categories in zip(indices, category_lists or [()] * len(indices), strict=True):
        column = batch.iloc[:, index]
        if index not in identified_indices and not set(categories) <= set(column.cat.categories):
            raise Opaque(f"LightGBM has categories of {column.name} that the column's dtype lacks")
        batch.isetitem(index, encode_categories(column, categories))
    return batch


def _predict_margins(model: Any, factor: float, batch: Any) -> Array:
    batch = sparse.csr_matrix(batch) if sparse.issparse(batch) else batch
    return np.asarray(factor * model.predict(batch, raw_score=True))


def _splits(root: dict[str, Any], factor: float, scored: int) -> Splits:
    nodes, children = [root], []
    for node in nodes:  # The list grows as it is read.
        if node.get("leaf_coeff") is not None:
            raise Opaque("its leaves are linear models")
        check_fields(node, LIGHTGBM_NODE, "LightGBM node field")
        inner = "left_child" in node
        children.append((len(nodes), len(nodes) + 1) if inner else (-1, -1))
        nodes += [node["left_child"], node["right_child"]] if inner else []
    sets = {
        number: list(map(int, str(node["threshold"]).split("||")))
        for number, node in enumerate(nodes)
        if node.get("decision_type") == "=="
    }

    def each(name: str, default: Any) -> Any:
        return np.array(
            [default if n in sets else own.get(name, default) for n, own in enumerate(nodes)]
        )

    thresholds, missing = each("threshold", 0.0), each("missing_type", "NaN")
    return Splits(
        np.array(children),
        np.array([node.get("split_feature", 0) for node in nodes]),
        thresholds,
        np.where(missing == "None", thresholds >= 0, each("default_left", False)),  # NaN becomes 0.
        factor * each("leaf_value", 0.0)[:, None],
        scored,
        sets,
        missing == "Zero",
    )
