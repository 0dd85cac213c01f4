"""Random tables.

Rows are held as a float64 matrix of numbers and category codes, with NaN for a missing cell.
A `Schema` converts between that matrix and the frame or array that the user passes to the model.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

INTEGER_DTYPES = ("int8", "int16", "uint8", "int32", "int64")
FLOAT_DTYPES = ("float16", "float32", "float64")
NULLABLE_DTYPES = ("Int16", "Int64", "Float32", "Float64")
# float32 and float64 are repeated, to be drawn more often.
ALL_DTYPES = (*INTEGER_DTYPES, *FLOAT_DTYPES, *FLOAT_DTYPES[1:], *NULLABLE_DTYPES, "bool")
CSV_DTYPES = ("int64", "float64", "str")
CATEGORY_SETS = (
    ("Bern", "Lima", "Oslo", "Rome"),
    ("low", "medium", "high", "extreme"),
    ("Zürich", "Genève", "東京", "Bern"),
    ("Oslo", "oslo", "Lima", "New York"),
)
INTEGER_CATEGORIES = (1, 2, 5, 40)
TIMESTAMP = 1_700_000_000
NO_DUMMY_CODE = -1  # All columns of a dummy group are 0, although no level was dropped.


def choose(rng, options):
    """Like `rng.choice`, but without converting the options to an array."""
    return options[rng.integers(len(options))]


@dataclass(frozen=True)
class TableConfig:
    """The inputs that a kind of model accepts."""

    containers: tuple = ("frame", "frame", "frame", "frame", "array", "array", "csv")
    numeric_dtypes: tuple = ALL_DTYPES
    category_dtypes: tuple = ("str", "object", "category", "ordered", "int64", "dummies")
    min_categorical_count: int = 0
    allows_missing: bool = True
    class_counts: tuple = (2, 2, 3)
    timestamp_rate: float = 0.15


@dataclass(frozen=True)
class NumericFeature:
    name: str | int
    dtype: str
    center: float
    scale: float
    is_integer_valued: bool
    missing_rate: float

    @property
    def numpy_dtype(self):
        return np.dtype(self.dtype.lower())

    @property
    def has_integer_dtype(self):
        return self.numpy_dtype.kind != "f"

    def sample_values(self, rng, row_count):
        if self.dtype == "bool":
            return rng.integers(2, size=row_count).astype(float)
        values = self.center + self.scale * rng.uniform(-1.7, 1.7, row_count)
        if self.is_integer_valued:
            values = values.round()
        if self.has_integer_dtype:
            values = values.clip(np.iinfo(self.numpy_dtype).min, np.iinfo(self.numpy_dtype).max)
        values = values.astype(self.numpy_dtype).astype(float)
        return np.where(rng.random(row_count) < self.missing_rate, np.nan, values)

    def can_represent(self, values):
        """Whether each value is missing, or in the range and on the grid of an integer dtype."""
        with np.errstate(invalid="ignore"):
            return (values.astype(self.numpy_dtype) == values) | np.isnan(values)

    def encode_columns(self, values):
        return {self.name: pd.Series(values).astype(self.dtype)}

    def decode_values(self, frame):
        return frame[self.name].to_numpy(float, na_value=np.nan)


@dataclass(frozen=True)
class CategoricalFeature:
    name: str
    dtype: str
    categories: tuple
    training_category_count: int  # Any further category is known only to the dtype.
    missing_rate: float
    dtype_codes: tuple  # The categories that a pandas categorical dtype lists.

    def sample_values(self, rng, row_count):
        codes = rng.permutation(np.arange(row_count) % self.training_category_count)
        return np.where(rng.random(row_count) < self.missing_rate, np.nan, codes)

    def can_represent(self, codes):
        return np.isin(codes, self.dtype_codes) | np.isnan(codes)

    def encode_columns(self, codes):
        codes = np.nan_to_num(codes, nan=-1).astype(int)
        column = pd.Categorical.from_codes(codes, self.categories, self.dtype == "ordered")
        if self.dtype in ("category", "ordered"):
            return {
                self.name: column.set_categories([self.categories[c] for c in self.dtype_codes])
            }
        return {self.name: pd.Series(column).astype(self.dtype)}

    def decode_values(self, frame):
        codes = {str(category): code for code, category in enumerate(self.categories)}
        return np.array([np.nan if pd.isna(v) else codes[str(v)] for v in frame[self.name]], float)


@dataclass(frozen=True)
class DummyGroup:
    """The columns that `pandas.get_dummies` makes of one category."""

    name: str
    dtype: str
    categories: tuple
    drop_first: bool

    @property
    def column_names(self):
        return [f"{self.name}_{category}" for category in self.categories[self.drop_first :]]

    def sample_values(self, rng, row_count):
        return rng.permutation(np.arange(row_count) % len(self.categories)).astype(float)

    def encode_columns(self, codes):
        column = pd.Categorical.from_codes(codes.astype(int), self.categories)
        dummies = pd.get_dummies(column, self.name, drop_first=self.drop_first, dtype=self.dtype)
        return dict(dummies.items())

    def decode_values(self, frame):
        """NaN where the columns are not a valid one-hot vector."""
        indicators = frame[self.column_names].to_numpy(float)
        totals = indicators.sum(axis=1)
        zero_code = 0 if self.drop_first else NO_DUMMY_CODE
        codes = np.where(totals == 0, zero_code, indicators.argmax(axis=1) + self.drop_first)
        return np.where(np.isin(indicators, (0, 1)).all(axis=1) & (totals <= 1), codes, np.nan)


@dataclass(frozen=True)
class Schema:
    container: str  # "frame", "array" or "csv"
    features: tuple

    def select_features(self, feature_type):
        return [feature for feature in self.features if isinstance(feature, feature_type)]

    def sample_rows(self, rng, row_count):
        return np.column_stack([f.sample_values(rng, row_count) for f in self.features])

    def encode_rows(self, rows):
        """The user's frame or array."""
        if self.container == "array":
            return rows.astype(self.features[0].dtype)
        columns = {}
        for feature, values in zip(self.features, rows.T, strict=True):
            columns |= feature.encode_columns(values)
        return pd.DataFrame(columns)

    def decode_rows(self, data):
        if isinstance(data, np.ndarray):
            return data.astype(float)
        return np.column_stack([feature.decode_values(data) for feature in self.features])

    def widen_integers(self, is_mutable):
        """The schema of rows with a value that an integer dtype cannot represent."""
        features = [
            replace(feature, dtype="float64")
            if (mutable or self.container == "array") and has_integer_dtype(feature)
            else feature
            for feature, mutable in zip(self.features, is_mutable, strict=True)
        ]
        return replace(self, features=tuple(features))

    def replace_dtype_categories(self, rows=None):
        """Categorical dtypes list the categories that occur in `rows`, or by default all."""
        features = list(self.features)
        for index, feature in enumerate(features):
            if isinstance(feature, CategoricalFeature):
                codes = range(len(feature.categories))
                if rows is not None and feature.training_category_count == len(codes):
                    codes = [code for code in codes if code in rows[:, index]] or codes
                features[index] = replace(feature, dtype_codes=tuple(codes))
        return replace(self, features=tuple(features))


def has_integer_dtype(feature):
    return isinstance(feature, NumericFeature) and feature.has_integer_dtype


def generate_numeric_feature(rng, name, dtype, missing_rate, timestamp_rate):
    numpy_dtype = np.dtype(dtype.lower())
    is_integer_valued = numpy_dtype.kind != "f" or rng.random() < 0.2
    if is_integer_valued:
        center, scale = choose(rng, [(0, 2), (3, 2), (40, 4), (122, 3)])
    else:
        center, scale = choose(rng, [(0, 1), (0, 1), (0.5, 0.5), (50, 10)])
    if numpy_dtype.itemsize >= 4 and rng.random() < timestamp_rate:
        center, scale = TIMESTAMP, choose(rng, [300, 20_000])
    elif numpy_dtype.itemsize >= 4 and not is_integer_valued and rng.random() < 0.12:
        center, scale = 0, choose(rng, [1e-4, 1e-9, 1e-15])
    if dtype == "bool":
        center, scale = 0.5, 0.5
    if numpy_dtype.kind != "f" and dtype not in NULLABLE_DTYPES:
        missing_rate = 0
    return NumericFeature(name, dtype, center, scale, is_integer_valued, missing_rate)


def generate_categorical_feature(rng, name, dtype, missing_rate):
    count = int(rng.integers(3, 5))
    categories = (INTEGER_CATEGORIES if dtype == "int64" else choose(rng, CATEGORY_SETS))[:count]
    if dtype == "dummies":
        column_dtype = choose(rng, ["bool", "bool", "uint8", "float64"])
        return DummyGroup(name, column_dtype, categories, drop_first=bool(rng.integers(2)))
    is_pandas_categorical = dtype in ("category", "ordered")
    training_count = count - int(is_pandas_categorical and rng.random() < 0.25)
    missing_rate *= is_pandas_categorical
    codes = tuple(range(count))
    return CategoricalFeature(name, dtype, categories, training_count, missing_rate, codes)


def generate_schema(rng, config):
    container = choose(rng, config.containers)
    numeric_dtypes, category_dtypes = config.numeric_dtypes, config.category_dtypes
    if container == "csv":
        numeric_dtypes = [dtype for dtype in numeric_dtypes if dtype in CSV_DTYPES]
        category_dtypes = [dtype for dtype in category_dtypes if dtype in CSV_DTYPES]
    elif container == "array":
        array_dtypes = [d for d in numeric_dtypes if d in INTEGER_DTYPES + FLOAT_DTYPES]
        numeric_dtypes, category_dtypes = [choose(rng, array_dtypes)], []
    elif rng.random() < 0.25:
        # A single float64 or int64 column would promote the whole frame to float64.
        numeric_dtypes = [d for d in numeric_dtypes if np.can_cast(d.lower(), "float32")]
    missing_rate = 0.1 if config.allows_missing and rng.random() < 0.25 else 0
    categorical_count = choose(rng, [0, 1, 1, 2]) if category_dtypes else 0
    categorical_count = max(categorical_count, config.min_categorical_count)
    features = [
        generate_numeric_feature(
            rng, name, choose(rng, numeric_dtypes), missing_rate, config.timestamp_rate
        )
        for name in ("amount", "rate", "age", "size")[: rng.integers(2, 5 - categorical_count // 2)]
    ] + [
        generate_categorical_feature(rng, name, choose(rng, category_dtypes), missing_rate)
        for name in ("town", "grade")[:categorical_count]
    ]
    features = [features[index] for index in rng.permutation(len(features))]
    if container == "array":
        features = [replace(feature, name=index) for index, feature in enumerate(features)]
    return Schema(container, tuple(features))


def generate_labels(rng, schema, rows, class_count):
    """Balanced classes from a noisy score, with a random effect for each feature."""
    scores = 0.3 * rng.normal(size=len(rows))
    for feature, values in zip(schema.features, rows.T, strict=True):
        if isinstance(feature, NumericFeature):
            standardized = np.nan_to_num((values - feature.center) / feature.scale, nan=1)
            scores += rng.normal() * standardized + 0.5 * rng.normal() * np.sin(3 * standardized)
        else:
            scores += rng.normal(size=5)[np.nan_to_num(values, nan=4).astype(int)]
    return scores.argsort().argsort() * class_count // len(rows)


def generate_audited_rows(rng, schema, row_count):
    """Rows that may lack categories, or have a far smaller range than the training rows."""
    rows = schema.sample_rows(rng, 40)[:row_count]
    for feature, values in zip(schema.features, rows.T, strict=True):
        if not isinstance(feature, NumericFeature):
            if rng.random() < 0.5:
                absent_code, replacement_code = rng.permutation(len(feature.categories))[:2]
                values[values == absent_code] = replacement_code
        elif feature.center == 0 and not feature.is_integer_valued and rng.random() < 0.15:
            values[:] = (1e-20 * values).astype(feature.numpy_dtype)
    return rows
