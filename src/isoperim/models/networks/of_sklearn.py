"""scikit-learn's multi-layer perceptron."""

from typing import Any

from isoperim.models.networks.builder import Builder
from isoperim.models.networks.network import Network
from isoperim.models.structure import Opaque


def of_perceptron(model: Any) -> Network:
    if model.out_activation_ != "softmax" and model.n_outputs_ > 1:
        raise Opaque("it has several outputs")
    builder = Builder([len(model.coefs_[0])])
    signal = builder.input
    for weights, bias in zip(model.coefs_, model.intercepts_, strict=True):
        if signal.layer and model.activation == "relu":
            signal = builder.relu(signal)
        signal = builder.dense(signal, weights.T, bias)
    return builder.finished(signal, squashed=True)
