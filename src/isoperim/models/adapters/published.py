"""Image classifiers of Hugging Face's transformers and of timm, from the hub or a folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from isoperim.data.framing import Framing
from isoperim.models.adapters.image_processors import (
    Normalization,
    infer_image_shape,
    split_processor,
)
from isoperim.models.adapters.pytorch import Module
from isoperim.models.class_names import matched, short_names
from isoperim.models.structure import Structure
from isoperim.support.errors import InputError
from isoperim.support.extras import extra
from isoperim.support.text import listed

PURPOSE = "A model named hf:NAME"
SAME_NAMES = 0.9
"""A model's classes are ImageNet's, in its order, if this share of their names are."""


@dataclass(frozen=True, eq=False)
class _Release:
    model: Any
    framing: Framing
    normalization: Normalization
    descriptions: Sequence[str]
    identifiers: Sequence[str] = ()
    """timm's `label_names`, such as WordNet ids, which a label may use instead of a description."""


class Published(Module):
    def __init__(self, name: str, release: _Release) -> None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        model = release.model.requires_grad_(False).to(device, memory_format=torch.channels_last)
        super().__init__(model)
        normalization = release.normalization
        vars(self).update(vars(super().normalising(normalization.mean, normalization.std)))
        self.name, self._release, self.framing = name, release, release.framing
        self.classes = np.array(short_names(release.descriptions))

    @property
    def structure(self) -> Structure:
        steady = self.concurrent and self._type == torch.float32
        return replace(super().structure, steady=steady)

    def normalising(self, mean: Any, std: Any) -> Any:
        raise InputError(f"{self.name} normalises already. Leave preprocess= (--preprocess) out.")

    def classes_for(self, labels: Sequence[str]) -> dict[str, str]:
        return matched(
            labels, self._release.descriptions, self._wordnet_ids, self._release.identifiers
        )

    def _wordnet_ids(self) -> Sequence[str]:
        own = self._release.descriptions
        ids, known = _imagenet(len(own))
        pairs = zip(short_names(own), short_names(known), strict=False)
        return ids if sum(a == b for a, b in pairs) >= SAME_NAMES * len(own) else ()

    def _forward(self, inputs: Any) -> Any:
        channel_order = self._release.normalization.channel_order.tolist()
        if channel_order != sorted(channel_order):
            inputs = inputs[:, channel_order]
        outputs = super()._forward(inputs.contiguous(memory_format=torch.channels_last))
        return getattr(outputs, "logits", outputs)


def published(name: str) -> Published:
    """Only JSON and safetensors are fetched or read, and no code of the model's is run."""
    try:
        folder = _folder(name)
        if not any(folder.glob("*.safetensors")):
            raise InputError(
                f"{name} has no safetensors weights, and other formats can run code. Save it "
                "again with save_pretrained."
            )
        settings = json.loads((folder / "config.json").read_bytes())
        with torch.inference_mode(False):
            reader = _of_timm if "architecture" in settings else _of_transformers
            return Published(f"hf:{name}", reader(folder))
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"Cannot load hf:{name}: {cause}. Name an image classifier of transformers or timm "
            "that needs no code of its own, on the hub or in a folder."
        ) from error


def _folder(name: str) -> Path:
    if (path := Path(name).expanduser()).is_dir():
        return path
    hub = extra("huggingface_hub", "hf", PURPOSE)
    return Path(hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))


def _of_transformers(folder: Path) -> _Release:
    library = extra("transformers", "hf", PURPOSE)
    safely = {"trust_remote_code": False, "local_files_only": True}
    model, loading = library.AutoModelForImageClassification.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, **safely
    )
    if lacking := sorted(loading["missing_keys"]):
        raise InputError(
            f"The model has no weights for {listed(lacking, 3)}, so its answers would be random. "
            "Name one that was trained to classify images."
        )
    processor = library.AutoImageProcessor.from_pretrained(folder, backend="pil", **safely)
    framing, normalization = split_processor(processor, getattr(model.config, "num_channels", 3))
    descriptions = _list_class_names(model.config.id2label, model.config.num_labels)
    return _Release(model, framing, normalization, descriptions)


def _of_timm(folder: Path) -> _Release:
    timm = extra("timm", "hf", PURPOSE)
    model = timm.create_model(f"local-dir:{folder}", pretrained=False)
    weights = extra("safetensors.torch", "hf", PURPOSE).load_file(folder / "model.safetensors")
    # transformers' TimmWrapper saves the same weights under a prefix.
    model.load_state_dict(
        {key.removeprefix("timm_model."): value for key, value in weights.items()}
    )
    if not model.num_classes:
        raise InputError("The model gives features, and no classes. Name a classifier.")
    settings = timm.data.resolve_model_data_config(model)
    mean, std = np.array(np.broadcast_arrays(settings["mean"], settings["std"]), float).reshape(
        2, -1
    )
    transform = timm.data.create_transform(**settings, normalize=False)
    return _Release(
        model,
        Framing(infer_image_shape(transform, len(mean)), transform),
        Normalization(mean, std, np.arange(len(mean))),
        *_read_timm_labels(model.pretrained_cfg, model.num_classes),
    )


def _read_timm_labels(config: Mapping[str, Any], class_count: int) -> tuple[list[str], list[str]]:
    """Each class's description and identifier. `label_descriptions` is keyed by identifier."""
    label_names, descriptions = config.get("label_names"), config.get("label_descriptions") or {}
    if not label_names:
        label_names, imagenet_descriptions = _imagenet(class_count)
        descriptions = dict(zip(label_names, imagenet_descriptions, strict=True)) | descriptions
    identifiers = _list_class_names(label_names, class_count)
    return [str(descriptions.get(name, name)) for name in identifiers], identifiers


def _list_class_names(names: Mapping[Any, Any] | Sequence[Any], class_count: int) -> list[str]:
    """A class with no name is named by its index. JSON stores a mapping's indices as strings.

    >>> _list_class_names({"2": "fox", "0": "cat"}, 3)
    ['cat', '1', 'fox']
    """
    items = names.items() if isinstance(names, Mapping) else enumerate(names)
    names_by_index = {int(index): name for index, name in items}
    return [str(names_by_index.get(index, index)) for index in range(class_count)]


def _imagenet(count: int) -> tuple[Sequence[str], Sequence[str]]:
    """The WordNet ids and the names of the ImageNet that has so many classes, if one has."""
    data = extra("timm.data", "hf", "Naming ImageNet's classes")
    if not (subset := data.infer_imagenet_subset({"num_classes": count})):
        return (), ()
    known = data.ImageNetInfo(subset)
    return known.label_names(), known.label_descriptions()
