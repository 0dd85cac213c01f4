"""The allowlist of scikit-learn's constructor parameters. Any other one means no certificate."""

import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

type Allowlist = dict[str, Callable[[Any], bool]]


def _allow_any(names: str) -> Allowlist:
    """Parameters whose whole effect on prediction is in the fitted attributes that are read."""
    return dict.fromkeys(names.split(), lambda value: True)


def _allow_only(names: str, *allowed_values: Any) -> Allowlist:
    def is_allowed(value: Any) -> bool:
        return isinstance(value, str | Real | np.bool_ | None) and value in allowed_values

    return dict.fromkeys(names.split(), is_allowed)


def _allow_booleans(names: str) -> Allowlist:
    return _allow_only(names, False, True)


def _has_scalar_weights(weights: Any) -> bool:
    return all(isinstance(weight, Real) for weight in (weights or {}).values())


_SEARCH = _allow_any(
    "estimator scoring n_jobs refit cv verbose error_score return_train_score",
)
_HALVING = _SEARCH | _allow_any(
    "factor resource max_resources min_resources aggressive_elimination random_state"
)
_SOLVER = _allow_any("fit_intercept class_weight max_iter tol random_state")
_LOGISTIC = _SOLVER | _allow_any("dual intercept_scaling solver verbose")
_SGD = _SOLVER | _allow_any(
    "penalty alpha l1_ratio shuffle verbose eta0 n_jobs early_stopping validation_fraction "
    "n_iter_no_change warm_start"
)
_SVM = (
    _allow_any(
        "degree gamma coef0 shrinking probability tol cache_size class_weight verbose max_iter "
        "random_state"
    )
    | _allow_only("kernel", "linear")
    | _allow_only("decision_function_shape", "ovr", "ovo")
    | _allow_booleans("break_ties")
)
_GROWTH = _allow_any(
    "criterion max_depth min_samples_split min_samples_leaf min_weight_fraction_leaf max_features "
    "random_state max_leaf_nodes min_impurity_decrease ccp_alpha"
)
_CLASSIFIER_TREE = _GROWTH | _allow_any("class_weight monotonic_cst categorical_features")
_TREE = _CLASSIFIER_TREE | _allow_only("splitter", "best", "random")
_FOREST = _CLASSIFIER_TREE | _allow_any(
    "n_estimators bootstrap oob_score n_jobs verbose warm_start max_samples"
)
_BOOSTING = _allow_any("learning_rate verbose warm_start validation_fraction n_iter_no_change tol")
_PROJECTION = _allow_any("n_components tol n_oversamples power_iteration_normalizer random_state")
_ENCODER = _allow_any("categories dtype min_frequency max_categories")

ALLOWED_PARAMETERS: dict[str, Allowlist] = {
    "Pipeline": _allow_any("steps transform_input memory verbose"),
    "ColumnTransformer": {"transformer_weights": _has_scalar_weights}
    | _allow_any(
        "transformers remainder sparse_threshold n_jobs verbose verbose_feature_names_out"
    ),
    # Prediction never calls `inverse_func`.
    "FunctionTransformer": _allow_only("func", None)
    | _allow_booleans("validate accept_sparse")
    | _allow_any("inverse_func check_inverse feature_names_out kw_args inv_kw_args"),
    "GridSearchCV": _SEARCH | _allow_any("param_grid pre_dispatch"),
    "RandomizedSearchCV": _SEARCH
    | _allow_any("param_distributions n_iter pre_dispatch random_state"),
    "HalvingGridSearchCV": _HALVING | _allow_any("param_grid"),
    "HalvingRandomSearchCV": _HALVING | _allow_any("param_distributions n_candidates"),
    "StandardScaler": _allow_booleans("copy with_mean with_std"),
    "RobustScaler": _allow_booleans("copy with_centering with_scaling")
    | _allow_any("quantile_range unit_variance"),
    "MinMaxScaler": _allow_booleans("copy clip") | _allow_any("feature_range"),
    "MaxAbsScaler": _allow_booleans("copy clip"),
    "SimpleImputer": _allow_booleans("copy add_indicator keep_empty_features")
    | _allow_any("missing_values strategy fill_value"),
    "SelectKBest": _allow_any("score_func k"),
    "SelectPercentile": _allow_any("score_func percentile"),
    "SelectFromModel": _allow_any(
        "estimator threshold prefit norm_order max_features importance_getter"
    ),
    "VarianceThreshold": _allow_any("threshold"),
    "PCA": _PROJECTION | _allow_booleans("copy whiten") | _allow_any("svd_solver iterated_power"),
    "TruncatedSVD": _PROJECTION | _allow_any("algorithm n_iter"),
    "OneHotEncoder": _ENCODER
    | _allow_any("drop feature_name_combiner")
    | _allow_booleans("sparse_output")
    | _allow_only("handle_unknown", "error", "ignore", "infrequent_if_exist", "warn"),
    "OrdinalEncoder": _ENCODER
    | _allow_any("unknown_value encoded_missing_value")
    | _allow_only("handle_unknown", "error", "use_encoded_value"),
    "TargetEncoder": _allow_any("categories smooth cv shuffle random_state")
    | _allow_only("target_type", "auto", "binary", "multiclass", "continuous"),
    "LogisticRegression": _LOGISTIC | _allow_any("alpha C l1_ratio warm_start"),
    "LogisticRegressionCV": _LOGISTIC
    | _allow_any("alphas Cs l1_ratios cv scoring n_jobs refit use_legacy_attributes"),
    "RidgeClassifier": _SOLVER | _allow_any("alpha copy_X solver positive"),
    "RidgeClassifierCV": _allow_any(
        "alphas fit_intercept scoring cv class_weight store_cv_results"
    ),
    "SGDClassifier": _SGD
    | _allow_any("epsilon learning_rate power_t average")
    | _allow_only(
        "loss",
        *("hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron", "squared_error"),
        *("huber", "epsilon_insensitive", "squared_epsilon_insensitive"),
    ),
    "Perceptron": _SGD,
    "LinearSVC": _SOLVER
    | _allow_any("penalty loss dual C intercept_scaling verbose")
    | _allow_only("multi_class", "ovr", "crammer_singer"),
    "LinearDiscriminantAnalysis": _allow_any(
        "solver shrinkage priors n_components store_covariance tol covariance_estimator"
    ),
    "SVC": _SVM | _allow_any("C"),
    "NuSVC": _SVM | _allow_any("nu"),
    "DecisionTreeClassifier": _TREE,
    "ExtraTreeClassifier": _TREE,
    "RandomForestClassifier": _FOREST,
    "ExtraTreesClassifier": _FOREST,
    "GradientBoostingClassifier": _GROWTH
    | _BOOSTING
    | _allow_any("n_estimators subsample")
    | _allow_only("loss", "log_loss", "exponential")
    | _allow_only("init", None, "zero"),
    "HistGradientBoostingClassifier": _BOOSTING
    | _allow_only("loss", "log_loss")
    | _allow_any(
        "max_iter max_leaf_nodes max_depth min_samples_leaf l2_regularization max_features "
        "max_bins categorical_features monotonic_cst interaction_cst early_stopping scoring "
        "random_state class_weight"
    ),
    "MLPClassifier": _allow_only("activation", "relu", "identity")
    | _allow_any(
        "hidden_layer_sizes solver alpha batch_size learning_rate learning_rate_init power_t "
        "max_iter shuffle random_state tol verbose warm_start momentum nesterovs_momentum "
        "early_stopping validation_fraction beta_1 beta_2 epsilon n_iter_no_change max_fun"
    ),
}


def find_unsupported_parameter(step: Any) -> str | None:
    """The reason why `step` gets no certificate, or None. Its type is in ALLOWED_PARAMETERS."""
    type_name = type(step).__name__
    # Unlike get_params, this accepts an estimator that an earlier release pickled.
    for name, parameter in inspect.signature(type(step)).parameters.items():
        if name not in ALLOWED_PARAMETERS[type_name]:
            return f"the parameter {name} of {type_name} is not supported"
        value = getattr(step, name, parameter.default)
        if not ALLOWED_PARAMETERS[type_name][name](value):
            text = getattr(value, "__name__", None) or repr(value)
            return f"{type_name} with {name}={text:.60} is not supported"
    return None
