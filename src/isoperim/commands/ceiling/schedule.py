"""From split data to ceilings: choose a classifier for each eps, and prove it on held-out rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from isoperim.commands.ceiling.certification import Certifier, Verdicts
from isoperim.commands.ceiling.classifier import RobustClassifier
from isoperim.commands.ceiling.families.lesson import Lesson
from isoperim.commands.ceiling.result import Ceiling, CeilingCurve, CeilingFacts, CeilingSettings
from isoperim.commands.ceiling.selection import Choice, chosen
from isoperim.commands.inputs import Inputs
from isoperim.commands.profile import DataProfile
from isoperim.data import splits
from isoperim.data.dataset import Dataset
from isoperim.data.labels import row_weights
from isoperim.data.streams import gather, visit
from isoperim.support.arrays import Array, Indices
from isoperim.support.binomial import Sampling
from isoperim.support.errors import InputError
from isoperim.support.text import listed

TRAINING_SHARE = 0.7
LEAST_ROWS = 10
MOST_ROWS, MOST_BYTES = 200_000, 1 << 28
"""Beyond either, training takes a sample."""
MOST_CLASSES, MOST_WIDTH = 1000, 1 << 18
PATIENCE = 0.1
"""The share of held-out rows that may get a closer look than interval bounds give."""


def split_for(dataset: Dataset, clusters: Indices, seed: int) -> splits.Split:
    if (width := dataset.rows.shape[1]) > MOST_WIDTH:
        raise InputError(
            f"A row has {width:,} values, and ceiling takes up to {MOST_WIDTH:,}. Use fewer "
            "features; for image files, resize= (--resize) sets a smaller size."
        )
    return splits.split(dataset, clusters, seed, most_training(dataset), TRAINING_SHARE)


def most_training(dataset: Dataset) -> int:
    return min(MOST_ROWS, int(MOST_BYTES // (dataset.rows.shape[1] * dataset.rows.dtype.itemsize)))


def obstacle(labels: Array, held_out: Indices) -> str | None:
    """Why no ceiling can be had from training rows with these labels, if none can."""
    if min(len(labels), len(held_out)) < LEAST_ROWS:
        return (
            f"With copies and groups kept on one side, there are {len(labels):,} rows to train on "
            f"and {len(held_out):,} to hold out, and each part needs {LEAST_ROWS}. Add rows, or "
            "say that all are independent with groups='' (--groups '')."
        )
    if len(classes := np.unique(labels)) < 2:
        return f"Every training row has the label {listed(classes)}. Add rows of another class."
    if len(classes) > min(MOST_CLASSES, len(labels) / 2):
        return (
            f"The {len(labels):,} training rows have {len(classes):,} different labels. The limit "
            f"is {MOST_CLASSES:,}, with two rows for each on average. Name a column of classes as "
            "label= (--label)."
        )
    return None


def ceilings_of(
    inputs: Inputs,
    parts: splits.Split,
    labels: tuple[Array, Array],
    radii: list[float],
    profile: DataProfile,
    settings: CeilingSettings,
    most_trained: int | None = None,
) -> CeilingCurve:
    """`labels` are those of the training rows and of the held-out ones, in the split's order.

    Beyond `most_trained` radii, the others get the classifier of the next larger one.
    """
    dataset, threat, source = inputs.dataset, inputs.threat, parts.source
    classes, codes = np.unique(labels[0], return_inverse=True)
    rows = gather(parts.training_source.rows, parts.training)
    common = len(classes), settings.balanced, threat
    clusters = inputs.clusters_of(parts.training_source)[parts.training]
    choices: list[Choice] = []
    for served in np.array_split(radii, min(most_trained or len(radii), len(radii))):
        eps = threat.metric.chord(float(served[-1]))
        lesson = Lesson(rows, dataset.shape, codes, *common, eps, settings.effort, settings.seed)
        choices += [chosen(lesson, clusters, settings.families)] * len(served)

    numbers = {label: n for n, label in enumerate(classes.tolist())}
    truth = np.array([numbers.get(label, -1) for label in labels[1].tolist()])
    weights = row_weights(labels[1], True) if settings.balanced else None
    commonest = np.bincount(codes, lesson.weights).round(6).argmax()
    facts = CeilingFacts(
        settings,
        threat.model,
        profile,
        len(rows),
        parts.held_out,
        labels[1],
        weights,
        Sampling.of(inputs.clusters_of(source)[parts.held_out], weights),
        float(np.average(truth != commonest, weights=weights)),
        len(classes) - len(np.unique(truth[truth >= 0])),
    )
    effort, patience = settings.effort, min(1, PATIENCE * settings.effort)
    rng = np.random.default_rng(settings.seed)
    certifiers = [
        Certifier(own.fitted, len(classes), threat, chord, effort, patience, rng)
        for own, chord in zip(choices, map(threat.metric.chord, radii), strict=True)
    ]
    found = zip(*_verdicts(source.rows, parts.held_out, truth, certifiers), strict=True)
    revocations = [
        f"Nothing is certified at eps {eps:.6g}, since {certifier.unproved_reason}."
        for eps, certifier in zip(radii, certifiers, strict=True)
        if certifier.unproved_reason
    ]
    facts = replace(facts, data=replace(profile, notes=(*profile.notes, *revocations)))
    kept = replace(profile, notes=())
    return CeilingCurve(
        tuple(
            Ceiling(
                eps,
                choice.method,
                RobustClassifier(choice.fitted, classes, kept, float(threat.extent.highs.max())),
                np.concatenate([block.wrong for block in blocks]),
                np.zeros(len(truth))
                if certifier.unproved_reason
                else threat.metric.arc(np.concatenate([block.certified for block in blocks])),
                choice.validation,
                facts,
            )
            for eps, choice, certifier, blocks in zip(
                radii, choices, certifiers, found, strict=True
            )
        )
    )


def _verdicts(
    rows: Array, numbers: Indices, truth: Indices, certifiers: list[Certifier]
) -> Iterator[list[Verdicts]]:
    """One pass over the held-out rows, a block at a time."""
    done = 0
    for block in visit(rows, np.asarray, "proving", numbers, map):
        yield [certifier(block, truth[done:][: len(block)]) for certifier in certifiers]
        done += len(block)
