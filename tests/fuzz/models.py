"""The registry of certified model kinds. A new kind of certificate needs one entry in `KINDS`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import onnxruntime
import skl2onnx
import torch
import xgboost
from scipy.special import expit
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import ensemble, linear_model, preprocessing, tree
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from torch import nn

import isoperim
from fuzz.tables import CategoricalFeature, NumericFeature, Schema, TableConfig, choose

CEILING_METHODS = ("linear", "trees", "network", "prototypes")
CEILING_EFFORT = 0.05


@dataclass(frozen=True)
class TrainingSet:
    schema: Schema
    data: Any  # The user's frame or array.
    labels: np.ndarray
    class_count: int
    threat_keywords: dict


@dataclass(frozen=True)
class FittedModel:
    model: Any  # What `audit` receives.
    predict: Callable
    predict_proba: Callable | None = None  # None if `threshold=` does not apply.
    ceiling_result: Any = None  # If given, its certificates are checked and `audit` is not run.


@dataclass(frozen=True)
class ModelKind:
    fit: Callable  # (rng, TrainingSet) -> FittedModel
    table_config: TableConfig
    threshold_rate: float = 0.3
    trains_on_threat: bool = False
    is_network: bool = False  # Whether the proof is that for networks.


def draw_seed(rng):
    return int(rng.integers(2**31))


def wrap_estimator(estimator):
    return FittedModel(estimator, estimator.predict, getattr(estimator, "predict_proba", None))


def get_categorical_names(training):
    return [feature.name for feature in training.schema.select_features(CategoricalFeature)]


def create_linear_estimator(rng):
    seed = draw_seed(rng)
    estimators = [
        linear_model.LogisticRegression(C=choose(rng, [1, 100]), max_iter=30),
        linear_model.LogisticRegression(fit_intercept=False, max_iter=30),
        linear_model.RidgeClassifier(solver="svd"),
        linear_model.RidgeClassifierCV(),
        linear_model.Perceptron(random_state=seed),
        linear_model.SGDClassifier(choose(rng, ["hinge", "log_loss"]), random_state=seed),
        LinearSVC(random_state=seed),
        LinearDiscriminantAnalysis(),
    ]
    return choose(rng, estimators)


def create_huber_estimator(rng):
    alpha = choose(rng, [1e-4, 0.1])
    return linear_model.SGDClassifier("modified_huber", alpha=alpha, random_state=draw_seed(rng))


def create_tree(rng):
    tree_type = choose(rng, [tree.DecisionTreeClassifier] * 3 + [tree.ExtraTreeClassifier])
    return tree_type(max_depth=choose(rng, [2, 4, None]), random_state=draw_seed(rng))


def create_forest(rng):
    forest_type = choose(rng, [ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier])
    max_depth = choose(rng, [2, 4, None])
    return forest_type(int(rng.integers(2, 5)), max_depth=max_depth, random_state=draw_seed(rng))


def create_tree_or_forest(rng):
    return choose(rng, [create_tree, create_forest])(rng)


def create_gradient_boosting(rng):
    init = choose(rng, [None, None, "zero"])
    return ensemble.GradientBoostingClassifier(
        n_estimators=3, learning_rate=0.5, init=init, random_state=draw_seed(rng)
    )


def create_histogram_boosting(rng):
    return ensemble.HistGradientBoostingClassifier(
        max_iter=3,
        learning_rate=0.5,
        max_depth=3,
        max_bins=choose(rng, [8, 32]),
        min_samples_leaf=3,
        random_state=draw_seed(rng),
    )


def create_xgboost(rng):
    return xgboost.XGBClassifier(
        n_estimators=int(rng.integers(1, 6)),
        max_depth=3,
        tree_method=choose(rng, ["hist", "approx"]),
        enable_categorical=True,
        max_cat_to_onehot=choose(rng, [1, 8]),
        n_jobs=1,
    )


def create_lightgbm(rng):
    return lightgbm.LGBMClassifier(
        n_estimators=int(rng.integers(1, 6)),
        learning_rate=0.5,
        num_leaves=6,
        min_child_samples=3,
        min_data_per_group=3,
        cat_smooth=1,
        max_cat_to_onehot=choose(rng, [1, 8]),
        zero_as_missing=bool(rng.random() < 0.15),
        n_jobs=1,
        verbose=-1,
    )


def create_mlp(rng):
    layer_sizes = choose(rng, [(4,), (6,), (4, 3)])
    return MLPClassifier(layer_sizes, solver="lbfgs", max_iter=15, random_state=draw_seed(rng))


def create_encoder(rng, features, is_exported):
    """An encoder that accepts every category of `features`."""
    has_unknown = any(f.training_category_count < len(f.categories) for f in features)
    if rng.random() < 0.3:
        unknown = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
        return preprocessing.OrdinalEncoder(
            encoded_missing_value=np.nan if is_exported else -2, **(unknown if has_unknown else {})
        )
    return preprocessing.OneHotEncoder(
        drop=choose(rng, [None, None, "first"]),
        handle_unknown="ignore" if has_unknown or rng.random() < 0.5 else "error",
        sparse_output=False,
    )


def create_pipeline(rng, training, estimator, allows_pca, accepts_missing, is_exported=False):
    """`estimator` behind random preprocessing steps, or alone if it needs none."""
    numeric = training.schema.select_features(NumericFeature)
    categorical = training.schema.select_features(CategoricalFeature)
    steps = []
    has_missing = any(feature.missing_rate for feature in numeric)
    if has_missing and (not accepts_missing or rng.random() < 0.5):
        strategy = choose(rng, ["mean", "median"])
        add_indicator = bool(rng.random() < 0.1) and not is_exported  # skl2onnx omits the column.
        steps.append(SimpleImputer(strategy=strategy, add_indicator=add_indicator))
        has_missing = False
    # A ColumnTransformer cannot pass pandas.NA through.
    if rng.random() < 0.7 or (has_missing and categorical):
        scalers = [preprocessing.StandardScaler] * 2 + [preprocessing.MinMaxScaler]
        scalers += [preprocessing.RobustScaler, preprocessing.MaxAbsScaler]
        steps.append(choose(rng, scalers)())
    if categorical:
        transformers = [
            (
                "numeric",
                make_pipeline(*steps) if steps else "passthrough",
                [f.name for f in numeric],
            ),
            (
                "encoder",
                create_encoder(rng, categorical, is_exported),
                [f.name for f in categorical],
            ),
        ]
        steps = [ColumnTransformer(transformers, remainder="passthrough")]
    if not has_missing and not is_exported and rng.random() < 0.3:
        steps.append(PCA(2) if allows_pca and rng.random() < 0.5 else SelectKBest(k=2))
    return make_pipeline(*steps, estimator) if steps else estimator


def fit_pipeline(create_estimator, rng, training, allows_pca=False, accepts_missing=False):
    pipeline = create_pipeline(rng, training, create_estimator(rng), allows_pca, accepts_missing)
    return wrap_estimator(pipeline.fit(training.data, training.labels))


def fit_without_preprocessing(create_estimator, rng, training):
    return wrap_estimator(create_estimator(rng).fit(training.data, training.labels))


def fit_categorical_features(create_estimator, rng, training):
    estimator = create_estimator(rng).set_params(
        categorical_features=get_categorical_names(training)
    )
    return wrap_estimator(estimator.fit(training.data, training.labels))


def wrap_booster(booster, predict_scores):
    """`predict_scores` returns one probability a row for two classes, and else one a class."""

    def predict_proba(data):
        scores = predict_scores(data)
        return np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores

    return FittedModel(booster, lambda data: predict_proba(data).argmax(axis=1), predict_proba)


def fit_xgboost_booster(rng, training):
    booster = create_xgboost(rng).fit(training.data, training.labels).get_booster()
    return wrap_booster(
        booster, lambda data: booster.predict(xgboost.DMatrix(data, enable_categorical=True))
    )


def fit_lightgbm_booster(rng, training):
    booster = create_lightgbm(rng).fit(training.data, training.labels).booster_
    return wrap_booster(booster, partial(booster.predict, num_threads=1))


def create_linear_layers(rng, feature_count, class_count):
    return [nn.Linear(feature_count, class_count)]


def create_relu_layers(rng, feature_count, class_count):
    hidden_layers = [nn.Linear(5, 5), nn.ReLU()] if rng.random() < 0.5 else []
    return [nn.Linear(feature_count, 5), nn.ReLU(), *hidden_layers, nn.Linear(5, class_count)]


def create_convolutional_layers(rng, feature_count, class_count):
    if rng.random() < 0.5:
        shape, convolution = (1, feature_count), nn.Conv1d(1, 2, 2, padding=1)
        pooling = choose(rng, [nn.MaxPool1d, nn.AvgPool1d])(2)
    else:
        shape, convolution = (1, 1, feature_count), nn.Conv2d(1, 2, 2, padding=1)
        pooling = choose(rng, [nn.MaxPool2d, nn.AvgPool2d])(2)
    output_layer = nn.Linear(2 * ((feature_count + 1) // 2), class_count)
    return [nn.Unflatten(1, shape), convolution, nn.ReLU(), pooling, nn.Flatten(), output_layer]


@torch.no_grad()
def fit_torch_module(create_layers, rng, training):
    """Random weights on standardised inputs, with the logits centred on the training rows."""
    inputs = torch.from_numpy(training.data)
    feature_count = inputs.shape[1]
    normalization = nn.BatchNorm1d(feature_count, momentum=1)
    layers = create_layers(rng, feature_count, training.class_count)
    module = nn.Sequential(normalization, *layers).to(inputs.dtype)
    for parameter in module.parameters():
        parameter.copy_(torch.from_numpy(rng.normal(size=parameter.shape)))
    normalization(inputs)  # Sets the running statistics.
    module.eval()
    # A factor of 1 would tie the logits of a network whose ReLUs are all inactive.
    layers[-1].bias -= 0.95 * module(inputs).mean(dim=0)

    @torch.no_grad()
    def compute_logits(data):
        return module(torch.from_numpy(data))

    return FittedModel(
        module,
        lambda data: compute_logits(data).argmax(dim=1).numpy(),
        lambda data: compute_logits(data).softmax(dim=1).numpy(),
    )


def create_logistic_regression(rng):
    return linear_model.LogisticRegression(C=choose(rng, [1, 100]), max_iter=30)


def create_exportable_trees(rng):
    boosting = ensemble.GradientBoostingClassifier(n_estimators=3, random_state=draw_seed(rng))
    return choose(rng, [create_tree(rng), create_forest(rng), boosting])


def fit_onnx_session(create_estimator, rng, training):
    estimator, schema = create_estimator(rng), training.schema
    pipeline = create_pipeline(rng, training, estimator, False, False, is_exported=True)
    pipeline.fit(training.data, training.labels)
    options = {"zipmap": choose(rng, [True, False, False, "columns"])}
    if isinstance(estimator, linear_model.LogisticRegression) and rng.random() < 0.25:
        options["raw_scores"] = True
    categorical_names = get_categorical_names(training)
    input_types = [("rows", FloatTensorType([None, len(schema.features)]))]
    if categorical_names:
        input_types = [
            (name, (StringTensorType if name in categorical_names else FloatTensorType)([None, 1]))
            for name in training.data
        ]
    graph = skl2onnx.convert_sklearn(
        pipeline, "fuzz", input_types, options={id(estimator): options}
    )
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), session_options)

    def run_session(data):
        if categorical_names:
            return session.run(None, {name: data[[name]].to_numpy() for name in data})
        return session.run(None, {"rows": np.asarray(data)})

    def predict_proba(data):
        _, *outputs = run_session(data)
        if options["zipmap"] is True:
            outputs = [np.float32([list(scores.values()) for scores in outputs[0]])]
        scores = np.column_stack(outputs)
        return expit(scores) if options.get("raw_scores") else scores

    return FittedModel(session, lambda data: run_session(data)[0].ravel(), predict_proba)


def fit_ceiling(method, rng, training):
    result = isoperim.ceiling(
        training.data,
        training.labels,
        method=method,
        effort=CEILING_EFFORT,
        seed=draw_seed(rng),
        **training.threat_keywords,
    )
    return FittedModel(result.classifier, result.classifier.predict, ceiling_result=result)


def fit_ceiling_classifier(method, rng, training):
    return wrap_estimator(fit_ceiling(method, rng, training).model)


ANY_TABLE = TableConfig()
BINARY_TABLE = TableConfig(class_counts=(2,))
CEILING_TABLE = TableConfig(containers=("frame", "frame", "array"))
BOOSTER_TABLE = replace(CEILING_TABLE, category_dtypes=("category", "ordered"))
BOOSTER_CATEGORY_TABLE = replace(BOOSTER_TABLE, containers=("frame",), min_categorical_count=1)
SKLEARN_CATEGORY_TABLE = replace(
    BOOSTER_CATEGORY_TABLE, category_dtypes=("category", "ordered", "str", "int64")
)
# In float32, a network loses most digits of a timestamp, and is then rightly opaque.
TORCH_TABLE = TableConfig(
    ("array",), ("float32", "float32", "float64"), allows_missing=False, timestamp_rate=0.04
)
ONNX_TABLE = TableConfig(("array", "frame"), ("float32",), ("str",))

NetworkKind = partial(ModelKind, is_network=True)
fit_dense_pipeline = partial(fit_pipeline, allows_pca=True)
fit_tree_pipeline = partial(fit_pipeline, accepts_missing=True)

KINDS = {
    "linear": ModelKind(partial(fit_dense_pipeline, create_linear_estimator), ANY_TABLE),
    "modified_huber": ModelKind(
        partial(fit_dense_pipeline, create_huber_estimator), BINARY_TABLE, threshold_rate=0.9
    ),
    "tree": ModelKind(partial(fit_tree_pipeline, create_tree), ANY_TABLE),
    "forest": ModelKind(partial(fit_tree_pipeline, create_forest), ANY_TABLE),
    "categorical_trees": ModelKind(
        partial(fit_categorical_features, create_tree_or_forest),
        replace(SKLEARN_CATEGORY_TABLE, class_counts=(2,)),
    ),
    "gradient_boosting": ModelKind(partial(fit_pipeline, create_gradient_boosting), ANY_TABLE),
    "histogram": ModelKind(partial(fit_tree_pipeline, create_histogram_boosting), ANY_TABLE),
    "categorical_histogram": ModelKind(
        partial(fit_categorical_features, create_histogram_boosting), SKLEARN_CATEGORY_TABLE
    ),
    "xgboost": ModelKind(partial(fit_tree_pipeline, create_xgboost), ANY_TABLE),
    "categorical_xgboost": ModelKind(
        partial(fit_without_preprocessing, create_xgboost), BOOSTER_CATEGORY_TABLE
    ),
    "xgboost_booster": ModelKind(fit_xgboost_booster, BOOSTER_TABLE),
    "lightgbm": ModelKind(partial(fit_tree_pipeline, create_lightgbm), ANY_TABLE),
    "categorical_lightgbm": ModelKind(
        partial(fit_without_preprocessing, create_lightgbm), BOOSTER_CATEGORY_TABLE
    ),
    "lightgbm_booster": ModelKind(fit_lightgbm_booster, BOOSTER_TABLE),
    "mlp": NetworkKind(partial(fit_dense_pipeline, create_mlp), ANY_TABLE),
    "torch_linear": ModelKind(partial(fit_torch_module, create_linear_layers), TORCH_TABLE),
    "torch_relu": NetworkKind(partial(fit_torch_module, create_relu_layers), TORCH_TABLE),
    "torch_convolutional": NetworkKind(
        partial(fit_torch_module, create_convolutional_layers), TORCH_TABLE
    ),
    "onnx_linear": NetworkKind(partial(fit_onnx_session, create_logistic_regression), ONNX_TABLE),
    "onnx_trees": ModelKind(partial(fit_onnx_session, create_exportable_trees), ONNX_TABLE),
    "onnx_network": NetworkKind(partial(fit_onnx_session, create_mlp), ONNX_TABLE),
    **{
        f"ceiling_{method}": ModelKind(
            partial(fit_ceiling, method), CEILING_TABLE, trains_on_threat=True
        )
        for method in CEILING_METHODS
    },
    **{
        f"audited_ceiling_{method}": ModelKind(
            partial(fit_ceiling_classifier, method), CEILING_TABLE, trains_on_threat=True
        )
        for method in CEILING_METHODS
    },
}
