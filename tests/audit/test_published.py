"""Published image models, here tiny ones that are built from a configuration."""

import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import ExifTags, Image

import isoperim
from isoperim import InputError
from isoperim.cli.main import main
from isoperim.models.adapters.image_processors import split_processor
from isoperim.models.adapters.loading import adapter_for
from isoperim.models.class_names import matched

NAMES = ["tench, Tinca tinca", "great white shark, man-eater", "crane", "crane"]
SHORT = ["tench", "great white shark", "crane (2)", "crane (3)"]
LABELS = {"id2label": dict(enumerate(NAMES))}
QUICK = {"metric": "linf", "eps": 8 / 255, "minimal": False, "limits": False}
needs_timm = pytest.mark.skipif(not find_spec("timm"), reason="timm is not installed")


def resnet():
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes, **LABELS))
    moments = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
    size = {"size": {"shortest_edge": 32}, "crop_pct": 0.8}
    return model, transformers.ConvNextImageProcessorPil(**size, **moments)


def vit():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
    settings = transformers.ViTConfig(image_size=32, initializer_range=0.1, **sizes, **LABELS)
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    return transformers.ViTForImageClassification(settings), processor


def photographs(count=12):
    rng = np.random.default_rng(0)
    blots = (rng.integers(256, size=(4, 4, 3), dtype=np.uint8) for _ in range(count))
    return [Image.fromarray(own).resize(tuple(rng.integers(36, 70, 2))) for own in blots]


def answers_of(model, processor, images):
    with torch.no_grad():
        return model(**processor(images, return_tensors="pt")).logits.argmax(1).numpy()


def released(folder, make=resnet, kind=torch.float32):
    """A saved model whose classes are about equally common on the photographs."""
    torch.manual_seed(0)
    model, processor = make()
    inputs = processor(photographs(), return_tensors="pt")
    with torch.no_grad():
        for _ in range(30):  # This settles batch normalisation.
            model(**inputs)
        [*model.classifier.modules()][-1].bias -= model.eval()(**inputs).logits.mean(0)
    model.to(kind).save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def filed(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        image.save(folder / str(label) / f"{number:02}.png")
    return folder


@pytest.mark.parametrize("make", [resnet, vit])
def test_a_model_sees_what_its_own_processor_gives(make, tmp_path):
    model, processor = released(tmp_path / "model", make)
    images, spellings = photographs(), ["Tinca_tinca", "Great White Shark", "002", "crane (3)"]
    answers = answers_of(model, processor, images)
    labels = np.where(np.arange(12) < 3, (answers + 1) % 4, answers)
    data = filed(tmp_path / "data", images, np.array(spellings)[labels])
    result = isoperim.audit(f"hf:{tmp_path}/model", data, **QUICK, examples=tmp_path / "out")
    assert result.risk == 3 / 12 < result.grid_risk <= result.adversarial_risk
    assert result.data.shape == (32, 32, 3) and not result.settings.masked_gradients

    table = pd.read_csv(tmp_path / "out" / "examples.csv")
    assert len(table) == round(12 * (result.grid_risk - result.risk))
    files = sorted(data.glob("*/*.png"))
    for line in table.itertuples():
        saved = np.asarray(Image.open(tmp_path / "out" / line.file))
        assert line.source == str(files[line.row])
        plain = processor(Image.open(files[line.row]), do_rescale=False, do_normalize=False)
        assert np.abs(np.moveaxis(saved, 2, 0) - plain["pixel_values"][0].astype(int)).max() <= 8
        with torch.no_grad():
            answer = model(**processor(saved, do_resize=False, return_tensors="pt")).logits.argmax()
        assert SHORT[answer] == line.answer != SHORT[labels[int(files[line.row].stem)]]
    assert isoperim.audit(f"hf:{tmp_path}/model", tmp_path / "out", **QUICK).risk == 1


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("make", [resnet, vit])
def test_half_precision_is_not_taken_for_masking(make, kind, tmp_path):
    released(tmp_path / "model", make, kind)
    data = filed(tmp_path / "data", photographs(), [""] * 12)
    result = isoperim.audit(f"hf:{tmp_path}/model", data, **QUICK)
    assert not result.settings.masked_gradients and result.adversarial_risk > 0
    assert set(result.settings.searches) <= {"gradients", "rounding"}


def test_arrays_of_another_size_are_framed_as_files_are(tmp_path):
    released(tmp_path / "model")
    images = [own.resize((50, 40)) for own in photographs(6)]
    sources = [filed(tmp_path / "data", images, [""] * 6), np.array(images)]
    sources.append(np.moveaxis(sources[1], 3, 1))
    first, *others = (isoperim.audit(f"hf:{tmp_path}/model", own, **QUICK) for own in sources)
    for other in others:
        assert other.data.fingerprint == first.data.fingerprint
        np.testing.assert_array_equal(other.distances, first.distances)
    mixed = [
        isoperim.audit(f"hf:{tmp_path}/model", [*map(kind, photographs(3))], **QUICK)
        for kind in (np.array, Image.Image.copy)
    ]
    assert mixed[0].data.fingerprint == mixed[1].data.fingerprint
    with pytest.raises(InputError, match=r"takes images of shape \(32, 32, 3\)"):
        isoperim.audit(f"hf:{tmp_path}/model", sources[1] / 255, **QUICK)


def test_the_command_line_takes_a_published_model_and_no_labels(tmp_path, capsys, monkeypatch):
    released(tmp_path / "model")
    filed(tmp_path / "data", photographs(4), [""] * 4)
    monkeypatch.chdir(tmp_path)
    command = "audit data --model hf:model --metric linf --eps 8/255 --no-minimal --report r.html"
    assert main([*command.split(), "--show-rows"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert (
        "pixel of an image by up to 8 levels of 255 (linf eps 8/255)" in said
        and "of 4 rows" in said
    )
    assert "prediction change, and not error" in said and "labels force" not in said
    assert "the change, times" in (tmp_path / "r.html").read_text()


def test_only_safetensors_are_loaded(tmp_path):
    model, _ = released(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="no safetensors"):
        adapter_for(f"hf:{tmp_path}", allow_pickle=True)


def test_a_model_s_own_code_is_never_run(tmp_path):
    released(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"AutoConfig": "own.Settings", "AutoModelForImageClassification": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": code}))
    with pytest.raises(InputError, match="no code of its own"):
        adapter_for(f"hf:{tmp_path}", allow_pickle=False)
    assert not (tmp_path / "ran").exists()


def test_a_model_with_no_trained_head_is_refused(tmp_path):
    model, processor = resnet()
    model.resnet.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="would be random"):
        adapter_for(f"hf:{tmp_path}", allow_pickle=False)


def test_labels_find_their_classes():
    def ids():
        return ["n01440764", "n01484850", "n02012849", "n03126707"]

    labels = ["TENCH", "man eater", "n02012849", "n03126707-crane", "0", "003", NAMES[0]]
    assert list(matched(labels, NAMES, ids).values()) == [SHORT[n] for n in (0, 1, 2, 3, 0, 3, 0)]
    assert matched(["1"], ["1", "0"], ids) == {"1": "1"}  # A name comes before an index.
    with pytest.raises(InputError, match=r"may be any of .*crane \(2\)"):
        matched(["crane"], NAMES, ids)
    with pytest.raises(InputError, match=r"no class '4'.*'shark'"):
        matched(["tench", "4", "shark"], NAMES, ids)


def test_a_mapped_label_may_use_any_name_of_the_class(tmp_path):
    model, processor = released(tmp_path / "model")
    answers = answers_of(model, processor, images := photographs())
    data = filed(tmp_path / "data", images, np.array(["fish", "1", "2", "3"])[answers])
    result = isoperim.audit(f"hf:{tmp_path}/model", data, classes={"fish": "Tinca tinca"}, **QUICK)
    assert result.risk == 0


@needs_timm
def test_a_model_of_timm_takes_wordnet_ids(tmp_path):
    import timm

    torch.manual_seed(0)
    model = timm.create_model("test_resnet").eval()
    timm.models.save_for_hf(model, tmp_path / "model", safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        scores = model(torch.stack([transform(own) for own in photographs(4)]))
    ids = np.array(timm.data.ImageNetInfo().label_names())[scores.argmax(1)]
    data = filed(tmp_path / "data", photographs(4), ids)
    assert isoperim.audit(f"hf:{tmp_path}/model", data, **QUICK).risk == 0
    adapter, pixels = adapter_for(f"hf:{tmp_path}/model", False), photographs(1)[0]
    with adapter.in_use():
        ours = adapter.scores(np.moveaxis(adapter.framing(pixels), 2, 0)[None] / np.float32(255))
    np.testing.assert_allclose(ours[0], scores[0], atol=1e-3)


def test_a_photograph_that_is_stored_sideways_is_seen_upright(tmp_path):
    released(tmp_path / "model")
    (tmp_path / "photos").mkdir()
    image, turned = photographs(1)[0], Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "photos/a.png")
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "photos/b.png", exif=turned)
    result = isoperim.audit(f"hf:{tmp_path}/model", tmp_path / "photos", **QUICK | {"eps": 0})
    assert np.array_equal(*result.adversarial_examples)


SQUARE = {"height": 32, "width": 32}
MOMENTS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": SQUARE}
PROCESSORS = [
    ("MobileViTImageProcessorPil", CROPPED),
    ("MobileViTImageProcessorPil", {"size": {"shortest_edge": 24}, "crop_size": SQUARE}),
    ("EfficientNetImageProcessorPil", {"size": SQUARE, **MOMENTS}),
    ("EfficientNetImageProcessorPil", {"size": SQUARE, "rescale_offset": True, **MOMENTS}),
    ("DonutImageProcessorPil", {"size": SQUARE}),
    ("PerceiverImageProcessorPil", {"size": SQUARE, "crop_size": {"height": 36, "width": 36}}),
    ("ViTImageProcessorPil", {"size": SQUARE, "do_rescale": False, "do_normalize": False}),
    pytest.param(
        "PPLCNetImageProcessor",
        {"resize_short": 36, "crop_size": SQUARE},
        marks=pytest.mark.skipif(not find_spec("torchvision"), reason="needs torchvision"),
    ),
]


def compute_adapter_scores(adapter, images):
    pixels = np.stack([adapter.framing(image) for image in images])
    with adapter.in_use():
        return adapter.scores(np.moveaxis(pixels, 3, 1) / np.float32(255))


@pytest.mark.parametrize(("class_name", "options"), PROCESSORS)
def test_adapter_reproduces_processor_and_model(class_name, options, tmp_path):
    torch.manual_seed(0)
    model, processor = vit()[0].eval(), getattr(transformers, class_name)(**options)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    adapter, images = adapter_for(f"hf:{tmp_path}", False), photographs(3)
    model_sized = [image.resize((32, 32)) for image in images]
    for batch, geometry in (
        (images, {}),
        (model_sized, {"do_resize": False, "do_center_crop": False}),
    ):
        with torch.no_grad():
            expected = model(**processor(batch, **geometry, return_tensors="pt")).logits
        np.testing.assert_allclose(compute_adapter_scores(adapter, batch), expected, atol=1e-4)
    assert adapter.framing(Image.new("RGB", (50, 40), (200, 90, 10)))[16, 16].tolist() == [
        200,
        90,
        10,
    ]


def test_examples_are_written_in_rgb_for_a_bgr_model(tmp_path):
    model, processor = released(
        tmp_path / "model", lambda: (vit()[0], transformers.MobileViTImageProcessorPil(**CROPPED))
    )
    images = photographs(6)
    labels = answers_of(model, processor, images)
    name, output_directory = f"hf:{tmp_path}/model", tmp_path / "out"
    result = isoperim.audit(name, images, labels, **QUICK, examples=output_directory)
    assert result.risk == 0 < result.grid_risk
    for path in output_directory.glob("*/*.png"):
        example, index = np.asarray(Image.open(path)), int(path.stem)
        original = processor(images[index], do_rescale=False, do_flip_channel_order=False)
        assert np.abs(np.moveaxis(example, 2, 0) - original.pixel_values[0].astype(int)).max() <= 8
        with torch.no_grad():
            logits = model(**processor(example, do_resize=False, return_tensors="pt")).logits
        assert logits.argmax() != labels[index]
    assert isoperim.audit(name, output_directory, **QUICK).risk == 1


class GammaProcessor(transformers.ViTImageProcessorPil):
    def rescale(self, image, scale, **options):
        return super().rescale(image, scale, **options) ** 2


@pytest.mark.parametrize(
    "processor",
    [
        GammaProcessor(size=SQUARE),
        transformers.ViTImageProcessorPil(size=SQUARE, do_pad=True, pad_size=40),
        transformers.ImageGPTImageProcessorPil(size=SQUARE, clusters=np.eye(3)),
    ],
    ids=["nonlinear", "pads_after_normalization", "tokens"],
)
def test_split_processor_rejects_unsupported_steps(processor):
    with pytest.raises(InputError, match="does more than resize"):
        split_processor(processor, 3)


@needs_timm
@pytest.mark.parametrize(
    ("config", "expected_classes", "label"),
    [
        ({"label_names": {2: "fox", 0: "cat", 1: "dog"}}, ["cat", "dog", "fox"], "fox"),
        ({"label_names": {"2": "fox", "0": "cat"}}, ["cat", "1", "fox"], "fox"),
        ({"label_names": ["cat", "dog"]}, ["cat", "dog", "2"], "2"),
        (
            {"label_names": {0: "/m/a", 2: "/m/c"}, "label_descriptions": {"/m/c": "fox, vixen"}},
            ["/m/a", "1", "fox"],
            "/m/c",
        ),
        (
            {"label_names": {2: "n02119022"}, "label_descriptions": {"n02119022": "fox"}},
            ["0", "1", "fox"],
            "n02119022-red_fox",
        ),
        ({"label_descriptions": {"2": "fox"}}, ["0", "1", "fox"], "fox"),
    ],
)
def test_timm_labels_are_read_by_index(config, expected_classes, label, tmp_path):
    import timm

    model = timm.create_model("test_resnet", num_classes=3)
    timm.models.save_for_hf(model, tmp_path, model_config=dict(config), safe_serialization=True)
    adapter = adapter_for(f"hf:{tmp_path}", False)
    assert adapter.classes.tolist() == expected_classes
    assert adapter.classes_for([label]) == {label: expected_classes[2]}


@needs_timm
def test_timm_model_saved_by_transformers_loads(tmp_path):
    import timm

    config = transformers.TimmWrapperConfig(
        architecture="test_resnet",
        id2label={0: "cat", 1: "dog"},
        pretrained_cfg=timm.create_model("test_resnet").pretrained_cfg,
    )
    model, images = transformers.TimmWrapperForImageClassification(config).eval(), photographs(2)
    model.save_pretrained(tmp_path)
    with torch.no_grad():
        expected = model(**transformers.AutoImageProcessor.from_pretrained(tmp_path)(images)).logits
    adapter = adapter_for(f"hf:{tmp_path}", False)
    assert adapter.classes.tolist() == ["cat", "dog"]
    np.testing.assert_allclose(compute_adapter_scores(adapter, images), expected, atol=1e-5)
