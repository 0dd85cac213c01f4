"""From a model, or its file, to its adapter."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib

from isoperim.models.adapters.base import Adapter
from isoperim.models.adapters.booster_files import sanitize_lightgbm_text, validate_xgboost_file
from isoperim.models.adapters.estimators import Booster, Estimator
from isoperim.models.adapters.onnx import Session
from isoperim.models.adapters.onnx_graphs import quiet_session
from isoperim.support.errors import InputError
from isoperim.support.extras import extra, is_instance

TORCH_SUFFIXES = (".pt", ".pth")
OPT_IN = "If you trust the file, give allow_pickle=True (--allow-pickle-to-run-code)"
PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt2", *TORCH_SUFFIXES)
PUBLISHED = "hf:"


def adapter_for(model: Any, allow_pickle: bool) -> Adapter:
    if isinstance(model, str) and model.startswith(PUBLISHED):
        extra("torch", "hf", "A model named hf:NAME")
        from isoperim.models.adapters.published import published

        return published(model.removeprefix(PUBLISHED))
    is_path = isinstance(model, str | os.PathLike)
    return adapted(_load(os.fspath(model), allow_pickle) if is_path else model)


def adapted(model: Any) -> Adapter:
    if isinstance(model, Adapter):
        return model
    if is_instance(model, "torch.export", "ExportedProgram"):
        model = model.module()
    if is_instance(model, "torch.nn", "Module"):
        from isoperim.models.adapters.pytorch import Module

        return Module(model)
    if is_instance(model, "onnxruntime", "InferenceSession"):
        return Session(model)
    if is_instance(model, "xgboost", "Booster") or is_instance(model, "lightgbm", "Booster"):
        return Booster(model)
    if isinstance(model, type) or not (hasattr(model, "predict") or callable(model)):
        raise InputError(
            f"The model is a {type(model).__name__}, which cannot predict. Give a fitted "
            "classifier, a whole PyTorch module, or a function from rows to labels or scores."
        )
    return Estimator(model) if hasattr(model, "predict") else Adapter(model)


def _load(name: str, allow_pickle: bool) -> Any:
    path = Path(name).expanduser()
    suffix = path.suffix.lower()
    readers: dict[str, Callable[[Path], Any]] = {
        ".onnx": quiet_session,
        ".skops": partial(_read_skops, trusted=allow_pickle),
        ".json": _read_xgboost,
        ".ubj": _read_xgboost,
        ".txt": _read_lightgbm,
        ".cbm": _read_catboost,
    }
    readers |= dict.fromkeys(PICKLE_SUFFIXES, _read_pickle)
    if suffix not in readers:
        raise InputError(
            f"Cannot tell what kind of model {name} is. Give a .onnx or .skops file, XGBoost's "
            ".json or .ubj, LightGBM's .txt, CatBoost's .cbm, PyTorch's .pt2, the .npz that "
            "ceiling saves, hf:NAME for a published model or its folder, or on the command line, "
            "module:attribute."
        )
    if not path.is_file():
        raise InputError(f"There is no model file {name}. Check the path.")
    if suffix in PICKLE_SUFFIXES and not allow_pickle:
        raise InputError(
            f"{name} holds a pickle, and loading one runs any code in it. {OPT_IN}. Or save the "
            "model as .skops or .onnx."
        )
    try:
        return readers[suffix](path)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        cause = str(error).partition("Stack trace")[0].strip()[:300].rstrip(".")
        raise InputError(f"Cannot load {name}: {cause}. Save the model again.") from error


def _read_xgboost(path: Path) -> Any:
    xgboost = extra("xgboost", "xgboost", "An XGBoost model")
    content = bytearray(path.read_bytes())
    validate_xgboost_file(content)
    booster = xgboost.Booster(model_file=content)
    if "classifier" not in (booster.attr("scikit_learn") or ""):
        return booster
    classifier = xgboost.XGBClassifier()  # It stops at the best iteration, and a Booster does not.
    classifier.load_model(content)
    return classifier


def _read_lightgbm(path: Path) -> Any:
    lightgbm = extra("lightgbm", "lightgbm", "A LightGBM model")
    # Text mode translates CRLF line ends, which invalidate the offsets in `tree_sizes`.
    return lightgbm.Booster(model_str=sanitize_lightgbm_text(path.read_text("utf-8-sig")))


def _read_catboost(path: Path) -> Any:
    model = extra("catboost", "catboost", "A CatBoost model").CatBoostClassifier().load_model(path)
    _ = model.classes_  # CatBoost parses them lazily, and raises here if they are corrupt.
    return model


def _read_skops(path: Path, trusted: bool) -> Any:
    skops = extra("skops.io", "skops", "A .skops model")
    unknown = skops.get_untrusted_types(file=path)
    if unknown and not trusted:
        raise InputError(
            f"{path} holds types that skops does not trust: {', '.join(unknown)}. A crafted file "
            f"could misuse them. {OPT_IN}."
        )
    return skops.load(path, trusted=unknown)


def _read_pickle(path: Path) -> Any:
    if path.suffix.lower() == ".pt2":
        return extra("torch", "torch", "A PyTorch model").export.load(path)
    if path.suffix.lower() in TORCH_SUFFIXES:
        return extra("torch", "torch", "A PyTorch model").load(path, weights_only=False)
    return joblib.load(path)
