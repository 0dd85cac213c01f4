"""The fields and parameters of XGBoost and LightGBM whose effect on predictions is known.

Any other name, or any other value where values are listed, makes the model opaque.
"""

from typing import Any

from isoperim.models.structure import Opaque

type Schema = dict[str, Schema] | tuple[Any, ...] | None
"""The allowed keys of an object, the allowed values of a scalar, or None for any content.

For a list, the schema applies to each element.
"""


def check_fields(value: Any, schema: Schema, description: str, path: str = "") -> None:
    """Raise `Opaque`, naming the field, unless `schema` allows all of `value`."""
    if schema is None:
        return
    if isinstance(value, list):
        for element in value:
            check_fields(element, schema, description, path)
    elif isinstance(schema, dict) and isinstance(value, dict):
        for name, element in value.items():
            if name not in schema:
                raise Opaque(f"the {description} {path}{name} is not supported")
            if schema[name] is not None:
                check_fields(element, schema[name], description, f"{path}{name}.")
    elif isinstance(schema, dict) or value not in schema:
        raise Opaque(f"the {description} {path.rstrip('.')}={value!r:.40} is not supported")


def _allow_fields(names: str, **schemas: Schema) -> dict[str, Schema]:
    return dict.fromkeys(names.split()) | schemas


_IGNORED_PARAMETERS = _allow_fields(
    """
    silent verbose verbose_eval use_label_encoder predictor gpu_id n_gpus sketch_eps eval_metric
    eval_set callbacks metric class_weight num_boost_round num_round n_thread num_threads
    random_seed gamma colsample_bylevel tree_method enable_categorical num_leaves boosting_type
    min_child_samples min_samples_split min_samples_leaf max_features criterion is_unbalance
    """
)
"""Removed or foreign names that scripts commonly pass, and that predictions do not depend on."""

XGBOOST_PARAMETERS = _IGNORED_PARAMETERS | _allow_fields(
    """
    alpha base_score boost_from_average callbacks colsample_bylevel colsample_bynode
    colsample_bytree debug_synchronize default_direction device disable_default_eval_metric
    early_stopping_rounds enable_categorical eta eval_metric extmem_single_page
    fail_on_invalid_gpu_id feature_types feature_weights gamma grow_policy importance_type
    interaction_constraints lambda learning_rate max_bin max_cached_hist_node max_cat_threshold
    max_cat_to_onehot max_delta_step max_depth max_leaves min_child_weight min_split_loss missing
    monotone_constraints multi_projection_ratio multi_strategy n_estimators n_jobs normalize_type
    nthread num_class num_parallel_tree num_target objective one_drop opt_dense_col process_type
    random_state rate_drop refresh_leaf reg_alpha reg_lambda sample_type sampling_method
    scale_pos_weight seed seed_per_iteration skip_drop sparse_threshold subsample tree_method
    updater use_rmm validate_parameters verbosity
    """,
    booster=(None, "gbtree", "dart"),
)
_XGBOOST_OBJECTIVE = _allow_fields(
    "name",
    reg_loss_param=_allow_fields("scale_pos_weight"),
    softmax_multiclass_param=_allow_fields("num_class"),
)
_XGBOOST_LEARNER = _allow_fields("base_score boost_from_average num_class num_feature num_target")
_XGBOOST_FOREST_SIZE = _allow_fields("num_parallel_tree num_trees")
_XGBOOST_TREE = _allow_fields(
    """
    base_weights categories categories_nodes categories_segments categories_sizes default_left id
    left_children loss_changes parents right_children split_conditions split_indices sum_hessian
    """,
    split_type=(0, 1),
    tree_param=_allow_fields("num_deleted num_feature num_nodes size_leaf_vector"),
)
_XGBOOST_FOREST = _allow_fields(
    "iteration_indptr tree_info weight_drop",
    cats=_allow_fields(
        "feature_segments sorted_idx", enc=_allow_fields("offsets utf8_bytes type values")
    ),
    gbtree_model_param=_XGBOOST_FOREST_SIZE,
    trees=_XGBOOST_TREE,
)
XGBOOST_MODEL = _allow_fields(
    "version",
    learner=_allow_fields(
        "attributes feature_names",
        feature_types=("float", "int", "i", "q", "c"),
        gradient_booster=_allow_fields("", name=("gbtree",), model=_XGBOOST_FOREST),
        learner_model_param=_XGBOOST_LEARNER,
        objective=_XGBOOST_OBJECTIVE,
    ),
)
XGBOOST_CONFIG = _allow_fields(
    "version",
    learner=_allow_fields(
        "metrics",
        generic_param=_allow_fields(
            """
            device fail_on_invalid_gpu_id n_jobs nthread random_state rng_state seed
            seed_per_iteration validate_parameters
            """
        ),
        gradient_booster=_allow_fields(
            "specified_updater tree_train_param updater",  # Only the tree growers read these.
            name=("gbtree",),
            dart_train_param=_allow_fields(
                "normalize_type one_drop rate_drop sample_type skip_drop"
            ),
            gbtree_model_param=_XGBOOST_FOREST_SIZE,
            gbtree_train_param=_allow_fields("process_type tree_method updater updater_seq"),
        ),
        learner_model_param=_XGBOOST_LEARNER,
        learner_train_param=_allow_fields(
            """
            base_score boost_from_average booster disable_default_eval_metric multi_strategy
            num_class num_target objective
            """
        ),
        objective=_XGBOOST_OBJECTIVE,
    ),
)

_LIGHTGBM_PREDICTION_PARAMETERS: dict[str, Schema] = {
    **dict.fromkeys(
        _allow_fields(
            """
    contrib is_predict_contrib is_predict_leaf_index is_predict_raw_score leaf_index pred_early_stop
    predict_contrib predict_leaf_index predict_raw_score predict_rawscore raw_score
    """
        ),
        (None, False, "false"),
    ),
    "start_iteration_predict": (None, 0),
    "num_iteration_predict": (None, -1),
}
"""Only their defaults are supported."""
_LIGHTGBM_TRAINING_PARAMETERS = _allow_fields(
    """
    alpha app application auc_mu_weights bagging bagging_by_query bagging_fraction
    bagging_fraction_seed bagging_freq bagging_seed bin_construct_sample_cnt blacklist boost
    boost_from_average boosting boosting_type bundle cat_column cat_feature cat_l2 cat_smooth
    categorical_column categorical_feature categorical_features cegb_penalty_feature_coupled
    cegb_penalty_feature_lazy cegb_penalty_split cegb_tradeoff class_weight colsample_bynode
    colsample_bytree config config_file convert_model convert_model_file convert_model_language data
    data_filename data_random_seed data_sample_strategy data_seed deterministic device device_type
    drop_rate drop_seed early_stopping early_stopping_min_delta early_stopping_round
    early_stopping_rounds enable_bundle enable_sparse eta eval_at extra_seed extra_tree extra_trees
    fair_c fc feature_contri feature_contrib feature_fraction feature_fraction_bynode
    feature_fraction_seed feature_penalty feature_pre_filter first_metric_only force_col_wise
    force_row_wise forced_splits forced_splits_file forced_splits_filename forcedbins_filename
    forcedsplits_filename fp fs gpu_device_id gpu_device_id_list gpu_platform_id gpu_use_dp group
    group_column group_id has_header header hist_pool_size histogram_pool_size ignore_column
    ignore_feature importance_type input_model interaction_constraints is_enable_bundle
    is_enable_sparse is_pre_partition is_provide_training_metric is_save_binary is_save_binary_file
    is_sparse is_training_metric is_unbalance l1_regularization l2_regularization label label_column
    label_gain lambda lambda_l1 lambda_l2 lambdarank_norm lambdarank_position_bias_regularization
    lambdarank_truncation_level learning_rate linear_lambda linear_tree linear_trees
    local_listen_port local_port loss machine_list machine_list_file machine_list_filename machines
    map_at map_eval_at max_bin max_bin_by_feature max_bins max_cat_threshold max_cat_to_onehot
    max_delta_step max_depth max_drop max_iter max_leaf max_leaf_nodes max_leaf_output max_leaves
    max_tree_output mc mc_method mc_penalty metric metric_freq metric_types metrics
    min_child_samples min_child_weight min_data min_data_in_bin min_data_in_leaf min_data_per_group
    min_data_per_leaf min_gain_to_split min_hessian min_samples_leaf min_split_gain min_sum_hessian
    min_sum_hessian_in_leaf min_sum_hessian_per_leaf mlist model_in model_input model_out
    model_output monotone_constraining_method monotone_constraint monotone_constraints
    monotone_constraints_method monotone_penalty monotone_splits_penalty monotonic_cst ms_penalty
    multi_error_top_k n_estimators n_iter n_iter_no_change n_jobs name_pred ndcg_at ndcg_eval_at
    neg_bagging neg_bagging_fraction neg_sub_row neg_subsample nodes nrounds nthread nthreads
    num_boost_round num_class num_classes num_gpu num_grad_quant_bins num_iteration num_iterations
    num_leaf num_leaves num_machine num_machines num_round num_rounds num_thread num_threads
    num_tree num_trees objective objective_seed objective_type other_rate output_freq output_model
    output_result parser_config_file path_smooth poisson_max_delta_step port pos_bagging
    pos_bagging_fraction pos_sub_row pos_subsample pre_partition precise_float_parser
    pred_early_stop_freq pred_early_stop_margin pred_name predict_disable_shape_check predict_name
    predict_result prediction_name prediction_result quant_train_renew_leaf query query_column
    query_id random_seed random_state rate_drop refit_decay_rate reg_alpha reg_lambda reg_sqrt
    save_binary save_period saved_feature_importance_type scale_pos_weight seed shrinkage_rate
    sigmoid skip_drop snapshot_freq sparse stochastic_rounding sub_feature sub_feature_bynode
    sub_row subsample subsample_for_bin subsample_freq task task_type test test_data test_data_file
    time_out top_k top_rate topk train train_data train_data_file train_metric training_metric tree
    tree_learner tree_learner_type tree_type tweedie_variance_power two_round two_round_loading
    unbalance unbalanced_sets uniform_drop use_missing use_quantized_grad use_two_round_loading
    valid valid_data valid_data_file valid_filenames verbose verbosity weight weight_column workers
    xgboost_dart_mode zero_as_missing
    """
)
"""With their aliases. Any effect that they have on predictions is recorded in the dump."""
LIGHTGBM_PARAMETERS = (
    _IGNORED_PARAMETERS | _LIGHTGBM_TRAINING_PARAMETERS | _LIGHTGBM_PREDICTION_PARAMETERS
)
LIGHTGBM_OBJECTIVE = _allow_fields("sigmoid num_class")
LIGHTGBM_MODEL = _allow_fields(
    """
    num_class num_tree_per_iteration label_index max_feature_idx objective feature_names
    monotone_constraints feature_infos feature_importances pandas_categorical
    """,
    name=("tree",),
    version=("v4",),
    average_output=(False, True),
    tree_info=_allow_fields("tree_index num_leaves num_cat shrinkage tree_structure"),
)
LIGHTGBM_NODE = _allow_fields(
    """
    split_index split_feature split_gain threshold default_left internal_value internal_weight
    internal_count left_child right_child leaf_index leaf_value leaf_weight leaf_count
    """,
    decision_type=("<=", "=="),
    missing_type=("None", "Zero", "NaN"),
)
