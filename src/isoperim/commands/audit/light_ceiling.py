"""The ceiling beside an audit: which rows train it, and how little work it gets."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from isoperim.commands.audit.result import AuditSettings
from isoperim.commands.ceiling.families.lesson import WIDE
from isoperim.commands.ceiling.families.methods import families_for
from isoperim.commands.ceiling.result import CeilingCurve, CeilingSettings
from isoperim.commands.ceiling.schedule import MOST_WIDTH, ceilings_of, most_training, obstacle
from isoperim.commands.inputs import Inputs
from isoperim.commands.profile import DataProfile
from isoperim.data.splits import Split, cut_near, shuffled
from isoperim.support.arrays import Array, Indices
from isoperim.support.binomial import Sampling

NARROW_EFFORT, NARROW_RADII = 0.6, 4
WIDE_EFFORT, WIDE_RADII = 0.1, 2
"""The effort is shared among at most so many radii."""


def light_ceilings(
    inputs: Inputs,
    audited: Indices,
    respelt: Callable[[Array], Array],
    radii: list[float],
    profile: DataProfile,
    asked: AuditSettings,
) -> CeilingCurve | None:
    """None where the rows or their labels do not allow one."""
    dataset, width = inputs.dataset, inputs.dataset.rows.shape[1]
    if dataset.parts[-1].labels is None or width > MOST_WIDTH:
        return None
    parts = _split(inputs, audited, asked.seed)
    training = parts.training[: most_training(dataset)]
    own = np.asarray(parts.training_source.labels)[training]
    both = respelt(np.concatenate([own, np.asarray(parts.source.labels)[parts.held_out]]))
    labels = both[: len(own)], both[len(own) :]
    if obstacle(labels[0], parts.held_out):
        return None
    effort, most = (WIDE_EFFORT, WIDE_RADII) if width > WIDE else (NARROW_EFFORT, NARROW_RADII)
    # The proof for trees takes longer to compile than all of this takes to run.
    families = [own for own in families_for("auto", inputs.threat.metric) if own != "trees"]
    settings = CeilingSettings(
        asked.metric,
        tuple(families),
        asked.balanced,
        asked.test_split,
        asked.confidence,
        effort * asked.effort / min(most, len(radii)),
        asked.seed,
    )
    parts = replace(parts, training=training)
    return ceilings_of(inputs, parts, labels, radii, profile, settings, most)


def _split(inputs: Inputs, audited: Indices, seed: int) -> Split:
    """Train on rows that no audited one depends on. If those are few, on half of these too."""
    source = inputs.dataset.parts[-1]
    clusters = inputs.clusters_of(source)
    for part in (own for own in inputs.dataset.parts if own.labels is not None):
        order = shuffled(inputs.clusters_of(part), seed)
        free = order[~np.isin(inputs.clusters_of(part)[order], clusters[audited])]
        if len(free) >= (len(audited) / 2 if part is source else len(order) / 4):
            return Split(free, audited, source, Sampling.of(clusters[audited]), part)
    mixed = audited[shuffled(clusters[audited], seed)]
    held_out = np.sort(mixed[cut_near(clusters[mixed], len(mixed) // 2) :])
    free = order[~np.isin(clusters[order], clusters[held_out])]
    return Split(free, held_out, source, Sampling.of(clusters[held_out]), source)
