"""A classifier that decides at another probability than a half."""

from dataclasses import replace

import numpy as np

from isoperim.models.classifier import Classifier, Reading, outputs_of
from isoperim.support.arrays import Array
from isoperim.support.errors import InputError


def with_threshold(classifier: Classifier, threshold: float, rows: Array) -> Classifier:
    """The model answers its second class wherever that has at least this probability."""
    adapter, form = classifier.adapter.with_chances(), classifier.form
    outputs = outputs_of(adapter.answers, adapter, form, rows)
    answers = classifier.answers
    if answers.kind == "labels":
        answers = Reading.of(outputs)
    if answers.width != 2 or (answers.kind == "scores" and adapter.regression):
        has = f"{answers.width} classes" if answers.width > 2 else "no probabilities or logits"
        raise InputError(
            f"threshold= (--threshold) is the probability of the second of two classes, but the "
            f"model gives {has}. Leave it out, or give a function that applies your own rule."
        )
    answers, scoring = replace(answers, threshold=threshold), classifier.scoring
    if scoring and adapter.structure.affine:
        # The linear verifier certifies the scores, so the link must come from the model.
        equivalent = adapter.convert_threshold(threshold)
    elif scoring:
        # Agreement on some rows does not identify a link, but these scores only guide the attack.
        chances = scoring.chances(outputs_of(adapter.scores, adapter, form, rows))
        agrees = np.allclose(chances, answers.chances(outputs), rtol=1e-6, atol=1e-9)
        equivalent = threshold if agrees else None
    if scoring and equivalent is not None:
        scoring = replace(scoring, threshold=equivalent)
    else:
        adapter, scoring = adapter.with_(scorers=[]), answers
    return replace(classifier, adapter=adapter, answers=answers, scoring=scoring)
