"""The ONNX operators that only rearrange elements, on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isoperim.models.adapters.onnx_graphs import GraphNode, get_axes
from isoperim.support.arrays import Array

INDEXING_OPERATORS = (
    *("ArrayFeatureExtractor", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice"),
    *("Squeeze", "Transpose", "Unsqueeze"),
)


def apply_indexing(node: GraphNode, operands: Sequence[Any]) -> Array:
    """Evaluate one of `INDEXING_OPERATORS`. An omitted optional operand is None."""
    data, attributes = np.asarray(operands[0]), node.attributes
    match node.op_type:
        case "ArrayFeatureExtractor":
            return np.atleast_2d(data.take(np.ravel(operands[1]), -1))
        case "Concat":
            return np.concatenate(operands, attributes["axis"])
        case "Flatten":
            return data.reshape(int(np.prod(data.shape[: attributes.get("axis", 1)])), -1)
        case "Gather":
            return np.asarray(data.take(operands[1], attributes.get("axis", 0)))
        case "Reshape":
            copies_zeros = not attributes.get("allowzero")
            sizes = enumerate(operands[1])
            return data.reshape(
                [data.shape[n] if copies_zeros and not size else size for n, size in sizes]
            )
        case "Slice":
            return data[_make_slices(node, operands, data.ndim)]
        case "Squeeze":
            return data.squeeze(get_axes(node, operands))
        case "Transpose":
            return data.transpose(attributes.get("perm"))
        case "Unsqueeze":
            return np.expand_dims(data, get_axes(node, operands))
    assert node.op_type == "Identity"
    return data


def _make_slices(node: GraphNode, operands: Sequence[Any], rank: int) -> tuple[slice, ...]:
    """The bounds are attributes before opset 10, and inputs from then on."""
    bounds = operands[1:] or [node.attributes.get(name) for name in ("starts", "ends", "axes")]
    starts, ends, axes, steps, *_ = *bounds, None, None
    slices = [slice(None)] * rank
    for index, axis in enumerate(range(len(starts)) if axes is None else axes):
        slices[axis] = slice(starts[index], ends[index], None if steps is None else steps[index])
    return tuple(slices)
