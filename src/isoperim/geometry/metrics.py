"""The metrics. Each owns what searches, proofs and kernels need to know of it."""

import math
from typing import ClassVar

import numpy as np

from isoperim.geometry.steepest import fill_ball
from isoperim.geometry.tiles import pack, tile
from isoperim.support.arrays import Array, Floats, dots, ranks
from isoperim.support.errors import InputError

METRICS: dict[str, Metric] = {}

Room = tuple[Floats, Floats]
"""The least and the greatest step allowed for each row and feature."""


class Metric:
    """An l_p norm. Defining a subclass with a name and an order makes it available by that name."""

    name: ClassVar[str]
    order: ClassVar[float]
    adds_up = True
    """Every change adds to the length, and not only the largest."""
    counts = False
    """The length counts changes whatever their size, so it is whole and units do not matter."""
    by_product = False
    """`table` gives dot products, from which squared distances follow."""
    surface: ClassVar[str | None] = None
    """Where `placed` puts the rows, if not everywhere. No feature then has rules of its own."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            METRICS[cls.name] = cls()

    @property
    def curved(self) -> bool:
        """Whether its balls have neither faces nor corners."""
        return 1 < self.order < np.inf

    @property
    def dual_order(self) -> float:
        return 1 / (1 - 1 / self.order) if self.order > 1 else np.inf

    def length(self, differences: Array) -> Floats:
        """The size of each difference, along the last axis.

        >>> L1.length(np.array([[3, -4]]))
        array([7.])
        """
        return np.asarray(np.linalg.norm(np.asarray(differences, float), self.order, axis=-1))

    def dual_length(self, normals: Array) -> Floats:
        """The Lipschitz constant of x -> w.x, for each w along the last axis."""
        return np.asarray(np.linalg.norm(normals, self.dual_order, axis=-1))

    def placed(self, rows: Array) -> Array:
        """The points that rows stand for, with NaN where there is none."""
        return rows

    def placed_slopes(self, rows: Floats, slopes: Floats) -> Floats:
        """From a function's slopes at `placed(rows)` to its slopes in the rows."""
        return slopes

    def chord(self, eps: float) -> float:
        """The `length` between two points that lie eps apart. Searches and proofs work in those."""
        return eps

    def arc(self, lengths: Floats) -> Floats:
        """The inverse of `chord`."""
        return lengths

    def stride(self, chord: float) -> float:
        """The longest step that, once placed, cannot end beyond a chord."""
        return chord

    def conflict_distance(self, eps: float) -> float:
        """The greatest distance at which two balls of radius eps meet."""
        return 2 * eps

    def first_conflict(self, distance: float) -> float:
        """The least eps at which the balls of rows this far apart meet."""
        return distance / 2

    def halfway(self, differences: Floats) -> Floats:
        """The part of each difference that leaves as much again to go."""
        return differences / 2

    def shortened(self, steps: Floats, shares: Floats, spans: Floats) -> Floats:
        """Steps cut to a share of their length. `spans` are the features' ranges."""
        return steps * shares[:, None]

    def cheapest_steps(self, slopes: Floats, gains: Floats, room: Room) -> Floats:
        """For each row, the shortest step within `room` with slopes . step >= gain.

        Where there is none, the step gains all that it can.

        >>> room = np.array([[-1.0, -1.0]]), np.array([[0.25, 1.0]])
        >>> LINF.cheapest_steps(np.array([[2.0, -1.0]]), np.array([1.0]), room)
        array([[ 0.25, -0.5 ]])
        """
        amounts = self.amounts(
            np.abs(slopes), room_along(slopes, room), np.maximum(gains, 0)[:, None]
        )
        return np.copysign(amounts, slopes)

    def crossing_steps(self, rows: Array, slopes: Floats, gains: Floats, room: Room) -> Floats:
        """The same from `rows`, for steps that must end on the metric's surface."""
        return self.cheapest_steps(slopes, gains, room)

    def steepest_steps(self, slopes: Floats, radius: float, room: Room) -> Floats:
        """For each row, the step within `radius` and `room` that makes slopes . step greatest.

        `slopes` may hold several rows for each row of `room`, whose shape is then (n, 1, width).

        >>> L2.steepest_steps(np.array([[1.0, -1.0]]), 5, (np.array([-3, -3]), np.array([9, 9])))
        array([[ 4., -3.]])
        """
        weights, limits = np.abs(slopes), np.minimum(room_along(slopes, room) / radius, 1)
        weights, limits = (own.reshape(-1, slopes.shape[-1]) for own in (weights, limits))
        ones = np.ones(weights.shape)
        if self.curved:
            rates = weights / weights.max(axis=1, keepdims=True).astype(float).clip(1e-300)
            powers = _filled_evenly(ones, limits**self.order, ones[:, :1], rates**self.dual_order)
        else:
            powers = _filled_in_turn(ones, limits, ones[:, :1], weights)
        return np.copysign(radius * powers.reshape(slopes.shape) ** (1 / self.order), slopes)

    def packed(self, rows: Array) -> Array:
        """Rows laid out for `table`."""
        return rows

    def table(self, rows: Array, packed: Array, count: int) -> Array:
        """Distances from `rows` to `count` packed rows."""
        from scipy.spatial.distance import cdist

        return np.asarray(cdist(rows, packed, "minkowski", p=self.order))

    def exact_on(self, dtype: np.dtype[np.generic]) -> bool:
        """Whether `table` takes rows of this type and rounds nothing."""
        return False

    def amounts(self, weights: Floats, limits: Floats, gains: Floats) -> Floats:
        """`cheapest_steps` where every feature rises. `gains` is a column."""
        return _filled_evenly(weights, limits, gains, weights ** (self.dual_order - 1))


class _Tiled(Metric):
    """A metric with a vector kernel in `tiles`."""

    def packed(self, rows: Array) -> Array:
        return pack(rows)

    def table(self, rows: Array, packed: Array, count: int) -> Array:
        return tile(rows, packed, count, self.name)

    def exact_on(self, dtype: np.dtype[np.generic]) -> bool:
        return self.counts or dtype == np.uint8


class Chebyshev(_Tiled):
    name, order, adds_up = "linf", np.inf, False

    def steepest_steps(self, slopes: Floats, radius: float, room: Room) -> Floats:
        return np.where(slopes > 0, np.minimum(room[1], radius), np.maximum(room[0], -radius))

    def shortened(self, steps: Floats, shares: Floats, spans: Floats) -> Floats:
        lengths = (self.length(steps) * shares)[:, None]
        return np.clip(steps, -lengths, lengths)

    def amounts(self, weights: Floats, limits: Floats, gains: Floats) -> Floats:
        return _filled_evenly(weights, limits, gains, np.ones(()))


class Euclidean(Metric):
    name, order, by_product = "l2", 2, True

    def steepest_steps(self, slopes: Floats, radius: float, room: Room) -> Floats:
        kind, width = slopes.dtype, slopes.shape[-1]
        lows, highs = (np.require(end, kind, ["C", "W"]).reshape(-1, width) for end in room)
        steps = np.empty(slopes.shape, kind)
        shape = len(lows), slopes.size // lows.size, width
        grouped = np.require(slopes, kind, ["C", "W"]).reshape(shape)
        fill_ball(grouped, lows, highs, kind.type(radius), steps.reshape(shape))
        return steps

    def table(self, rows: Array, packed: Array, count: int) -> Array:
        return np.asarray(rows @ packed.T)


class Angular(Euclidean):
    """The angle between rows. On the unit sphere it rises with their Euclidean distance."""

    name, surface = "angular", "the unit sphere"

    def placed(self, rows: Array) -> Array:
        with np.errstate(invalid="ignore"):  # Dividing twice keeps the squares within range.
            points = np.divide(rows, np.abs(rows.astype(float)).max(axis=-1, keepdims=True))
        points /= np.sqrt(np.vecdot(points, points))[..., None]
        return np.asarray(points, np.float32 if rows.dtype in (np.float16, np.float32) else float)

    def placed_slopes(self, rows: Floats, slopes: Floats) -> Floats:
        squares = np.maximum(dots(rows, rows), 1e-30)[:, None]
        return np.asarray((slopes - rows * dots(rows, slopes)[:, None] / squares) / squares**0.5)

    def crossing_steps(self, rows: Array, slopes: Floats, gains: Floats, room: Room) -> Floats:
        """Along the great circle towards the slopes."""
        rows = self.placed(rows.astype(float))
        height = dots(rows, slopes)
        across = slopes - rows * height[:, None]
        width, size = self.length(across), self.length(slopes) + 1e-300
        goal = np.arccos(np.clip((height + np.maximum(gains, 0)) / size, -1, 1))
        turn = np.maximum(np.arctan2(width, height) - goal, 0)[:, None]
        flat = np.flatnonzero(width <= 1e-12 * size)  # From a pole, any way will do.
        across[flat] = np.abs(rows[flat]).argmin(axis=1)[:, None] == np.arange(rows.shape[1])
        across -= rows * dots(rows, across)[:, None]
        across /= self.length(across)[:, None] + 1e-300
        return np.asarray(rows * (np.cos(turn) - 1) + across * np.sin(turn))

    def chord(self, eps: float) -> float:
        return 2 * math.sin(eps / 2) if eps < math.pi else 2 * eps / math.pi + 1e-6

    def arc(self, lengths: Floats) -> Floats:
        within = 2 * np.arcsin(np.minimum(lengths / 2, 1))
        return np.where(lengths <= 2 + 1e-6, within, (lengths - 1e-6) * np.pi / 2)

    def stride(self, chord: float) -> float:
        return math.sin(min(float(self.arc(np.array(chord))), 1.5))

    def conflict_distance(self, eps: float) -> float:
        return self.chord(2 * eps)

    def first_conflict(self, distance: float) -> float:
        return float(self.arc(np.array(distance))) / 2


class Manhattan(_Tiled):
    name, order = "l1", 1

    def amounts(self, weights: Floats, limits: Floats, gains: Floats) -> Floats:
        return _filled_in_turn(weights, limits, gains, weights)


class Hamming(_Tiled):
    name, order, counts = "l0", 0, True

    def steepest_steps(self, slopes: Floats, radius: float, room: Room) -> Floats:
        limits = room_along(slopes, room)
        gains = np.abs(slopes) * limits
        places = ranks(gains.reshape(-1, gains.shape[-1])).reshape(gains.shape)
        return np.where(places + 1 <= radius, np.copysign(limits, slopes), 0)

    def dual_length(self, normals: Array) -> Floats:
        return np.where(normals.any(axis=-1), np.inf, 0)

    def conflict_distance(self, eps: float) -> float:
        return 2.0 * math.floor(eps)

    def first_conflict(self, distance: float) -> float:
        return float(np.ceil(distance / 2))

    def halfway(self, differences: Floats) -> Floats:
        return np.where((differences != 0).cumsum(axis=1) % 2 == 1, differences, 0)

    def shortened(self, steps: Floats, shares: Floats, spans: Floats) -> Floats:
        lengths = (self.length(steps) * shares)[:, None]
        return np.where(ranks(np.abs(steps) / spans) < lengths, steps, 0)

    def amounts(self, weights: Floats, limits: Floats, gains: Floats) -> Floats:
        return _filled_in_turn(weights, limits, gains, weights * limits)


LINF, L2, L1, L0 = (METRICS[name] for name in ("linf", "l2", "l1", "l0"))


def metric_named(name: str) -> Metric:
    """Look a metric up, whatever its letter case, with or without an underscore."""
    key = str(name).lower().replace("_", "")
    if key not in METRICS:
        raise InputError(f"Unknown metric {name!r}; choose one of {', '.join(METRICS)}.")
    return METRICS[key]


def room_along(slopes: Floats, room: Room) -> Floats:
    """How far each feature can go in the direction that gains."""
    return np.where(slopes > 0, room[1], np.where(slopes < 0, -room[0], 0))


def _filled_evenly(weights: Floats, limits: Floats, gains: Floats, rates: Floats) -> Floats:
    """Raise all features at their rates. The gain is concave in the level, so Newton is exact."""
    level, pace, moving = np.zeros(gains.shape), weights * rates, limits > 0
    amounts = np.zeros(weights.shape)
    while True:
        speed = dots(pace, moving)[:, None]
        missing = np.maximum(gains - dots(weights, amounts)[:, None], 0)
        level += missing / np.where(speed > 1e-200, speed, np.inf)
        amounts = np.minimum(level * rates, limits)
        before, moving = moving, amounts < limits
        if np.array_equal(before, moving):
            return amounts


def _filled_in_turn(weights: Floats, limits: Floats, gains: Floats, merits: Floats) -> Floats:
    order = np.argsort(-merits, axis=1)
    totals = np.take_along_axis(weights * limits, order, 1).cumsum(axis=1)
    earlier = np.zeros(weights.shape)
    np.put_along_axis(earlier, order[:, 1:], totals[:, :-1], 1)
    return np.clip((gains - earlier) / np.maximum(weights, 1e-200), 0, limits)
