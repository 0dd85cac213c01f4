"""From a witness's held-out scores to a threshold and a confidence bound."""

import math

import numpy as np
from scipy.special import bdtr

from isoperim.support.arrays import Floats
from isoperim.support.binomial import Sampling


def threshold(ordered: Floats, risk: float) -> float:
    """The least score with at least the share `risk` of the scores at or below it.

    >>> threshold(np.arange(100.0), 0.07)
    6.0
    """
    return float(ordered[max(1, math.ceil(risk * len(ordered) - 1e-9)) - 1])


def upper_bound(
    ordered: Floats, reach: float, risk: float, error: float, sampling: Sampling | None = None
) -> float:
    """A bound that falls below c(risk, reach) with probability at most `error`.

    With q the witness's true `risk`-quantile, c is at most mu{f <= q + reach}, and so at most
    risk + mu{q <= f <= q + reach}. Order statistics bracket q. Each of those two fixed sets then
    holds no more rows than the bracket allows, which gives it a binomial limit. The band's limit
    wins where the band is thin, and the other where scores tie. The bracket's two ends and the two
    limits each get a quarter of `error`. By default, the rows are independent.
    """
    sampling, share = sampling or Sampling(((1, len(ordered)),)), error / 4
    count = max(1, int(sampling.effective_rows(risk)))
    cumulative = bdtr(np.arange(count), count, risk)
    # ordered[i] > q takes i or fewer rows at or below q; ordered[i] < q takes more than i below.
    first = max(0, int(cumulative.searchsorted(share, "right")) - 1)
    last = int(cumulative.searchsorted(1 - share))
    bracket = ordered[first * len(ordered) // count : -(-(last + 1) * len(ordered) // count)]
    reached = ordered.searchsorted(bracket + reach, "right")
    widest_band = int((reached - ordered.searchsorted(bracket)).max())
    return min(sampling.upper(reached[-1], share), risk + sampling.upper(widest_band, share))
