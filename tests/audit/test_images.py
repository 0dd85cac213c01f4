"""Image models: quick decisions, masked gradients, whole pixels, streams and interruptions."""

import io
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn

import isoperim
from isoperim import InputError
from isoperim.cli.main import main
from isoperim.commands.audit import audited_data, batches
from isoperim.data.readers import image_folders
from isoperim.models.adapters import pytorch

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
ORDERS = {"linf": np.inf, "l2": 2}


def blots(count, side):
    coarse = np.random.default_rng(0).integers(40, 216, size=(count, 3, 3, 3), dtype=np.uint8)
    return np.array([Image.fromarray(own).resize((side, side)) for own in coarse])


def pixels(images):
    return torch.tensor(images).permute(0, 3, 1, 2) / 255


def labelled(model, images):
    with torch.no_grad():
        return model(pixels(images)).argmax(1).numpy()


def centred(model, images):
    """The model, with its classes made about equally common."""
    with torch.no_grad():
        model[-1].weight *= 3 / model(pixels(images)).std(0).mean()
        model[-1].bias -= model(pixels(images)).mean(0)
    return model.eval()


def network(images):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3, 2), nn.GELU(), nn.AdaptiveAvgPool2d(3), nn.Flatten()]
    return centred(nn.Sequential(*layers, nn.Linear(72, 5)), images)


class Wrapped(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda z: z):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def plane(images):
    """A linear model, and the same in a form that no proof reads."""
    torch.manual_seed(0)
    model = centred(nn.Sequential(nn.Flatten(), nn.Linear(images[0].size, 5)), images)
    return model, Wrapped(model, after=lambda z: z + torch.erf(z) / 1e9)


def jpeg(batch):
    def once(image):
        Image.fromarray(image).save(stream := io.BytesIO(), "JPEG", quality=90)
        return np.asarray(Image.open(stream))

    images = (255 * batch).round().byte().permute(0, 2, 3, 1).cpu().numpy()
    return pixels(np.array([once(own) for own in images]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("target", [None, 2])
@pytest.mark.parametrize(("metric", "radii"), [("linf", [0.003, 0.01]), ("l2", [0.03, 0.1])])
def test_a_quick_decision_finds_what_the_exact_search_does(attack, metric, radii, target, device):
    images = blots(60, 8)
    exact, hidden = plane(images)
    rows, labels = pixels(images).numpy(), labelled(exact, images)
    labels[:5] = (labels[:5] + 1) % 5
    asked = {"metric": metric, "eps": radii, "target": target, "bounds": (0, 1)}
    truth = attack(exact, rows, labels, **asked)
    found = attack(hidden.to(device), rows, labels, minimal=False, **asked)
    assert truth.risk < truth[0].adversarial_risk < truth[1].adversarial_risk < 1
    for ours, theirs in zip(found, truth, strict=True):
        assert ours.adversarial_risk == theirs.adversarial_risk and ours.not_found == 0
        if target:
            assert (
                ours.target_label.risk_at(ours.eps) >= theirs.target_label.risk_at(ours.eps) - 0.04
            )
    lengths = np.linalg.norm((found.adversarial_examples - rows).reshape(60, -1), ORDERS[metric], 1)
    assert lengths.max() <= radii[1] * (1 + 1e-5)
    assert "Warning" not in str(found) and "stopped at its first example" in str(found)


@pytest.mark.parametrize("metric", ["linf", "l2", "l1", "l0"])
def test_a_quick_decision_serves_models_with_no_gradient(attack, blobs, metric):
    rows, labels = blobs(3, count=40)
    model = LogisticRegression().fit(rows, labels)
    asked = {"metric": metric, "eps": 1 if metric == "l0" else 0.1, "bounds": (0, 1)}
    truth = attack(model, rows, labels, **asked)
    found = attack(lambda x: model.predict_proba(x), rows, labels, minimal=False, **asked)
    assert found.adversarial_risk == pytest.approx(truth.adversarial_risk, abs=0.03)


@pytest.mark.parametrize(("minimal", "most"), [(True, 100), (False, 3)])
def test_large_images_take_few_gradients(attack, monkeypatch, minimal, most):
    images, counts, plain = blots(8, 76), [], pytorch.Module.traced_scores
    model = network(images)
    monkeypatch.setattr(
        pytorch.Module, "traced_scores", lambda own, x: counts.append(len(x)) or plain(own, x)
    )
    result = attack(model, images, labelled(model, images), metric="linf", eps=0.3, minimal=minimal)
    assert result.adversarial_risk == 1 and sum(counts) <= most * len(images)
    assert set(result.settings.searches) <= {"gradients", "rounding"}


def by_hand(masked, images, eps):
    """The risk under PGD, with the masking step taken out of the gradient by its author."""
    start, labels = pixels(images), torch.tensor(labelled(masked, images))
    moved, broken = start, torch.zeros(len(images), dtype=bool)
    for _ in range(20):
        seen = masked.before(moved.clone()).requires_grad_()
        broken |= (scores := masked.model(seen)).argmax(1) != labels
        (slopes,) = torch.autograd.grad(nn.functional.cross_entropy(scores, labels), seen)
        moved = (
            (moved.detach() + eps / 4 * slopes.sign()).clamp(start - eps, start + eps).clamp(0, 1)
        )
    return broken.float().mean()


@pytest.mark.parametrize(
    "mask",
    [
        {"before": lambda x: (x * 32).round() / 32},
        {"before": lambda x: (x * 255).to(torch.uint8).float() / 255},
        {"before": lambda x: x.mul(64).floor_().div_(64)},
        {"before": lambda x: torch.from_numpy(x.detach().numpy().round(2))},
        {"before": jpeg},
        {"after": lambda z: (1e4 * z).softmax(1)},
    ],
    ids=["rounded", "cast", "in place", "through NumPy", "JPEG", "saturated"],
)
def test_masked_gradients_are_passed_straight_through(attack, mask):
    images = blots(24, 16)
    model = network(images)
    masked, asked = Wrapped(model, **mask), {"metric": "linf", "eps": 4 / 255, "minimal": False}
    plain = attack(model, images, labelled(model, images), **asked)
    found = attack(masked, images, labelled(masked, images), **asked)
    assert not plain.settings.masked_gradients and 0.2 < plain.adversarial_risk < 1
    assert found.settings.masked_gradients and found.settings.straight_through
    assert found.adversarial_risk >= by_hand(masked, images, 4 / 255) - 0.05 > 0.1
    assert found.settings.searches["gradients"] >= 24 * found.adversarial_risk - 2


@pytest.mark.parametrize("minimal", [True, False])
@pytest.mark.parametrize(("metric", "eps"), [("linf", 0.03), ("l2", 0.3), ("l1", 2), ("l0", 4)])
def test_written_examples_fool_the_model_within_eps(attack, metric, eps, minimal, tmp_path):
    images = blots(20, 8)
    model = plane(images)[1]
    labels, asked = labelled(model, images), {"metric": metric, "eps": eps, "minimal": minimal}
    result = attack(model, images, labels, examples=tmp_path / "out", **asked)
    table = pd.read_csv(tmp_path / "out" / "examples.csv")
    saved = np.array([Image.open(tmp_path / "out" / own) for own in table.file])
    changes = (saved - images[table.row].astype(float)).reshape(len(saved), -1) / 255
    lengths = np.linalg.norm(changes, {**ORDERS, "l1": 1, "l0": 0}[metric], axis=1)
    np.testing.assert_allclose(lengths, table.distance)
    assert lengths.max() <= eps and (labelled(model, saved) == table.answer).all()
    assert (table.answer != table.label).all() and (labels[table.row] == table.label).all()
    assert 0.7 * result.adversarial_risk <= len(table) / 20 == result.grid_risk
    assert result.grid_risk <= result.adversarial_risk
    assert all(own.rows[1].dtype == np.uint8 for own in result.evidence.exhibits)


def test_below_one_level_no_example_survives_saving(attack):
    images = blots(40, 24)
    model = plane(images)[0]
    result = attack(model, images, labelled(model, images), metric="linf", eps=0.9 / 255)
    assert result.grid_risk == 0 < result.adversarial_risk
    assert result.errors.exact.all() and set(result.settings.searches) == {"exact"}
    assert "points less" in " ".join(str(result).split())


def test_a_table_s_examples_are_a_table_whose_text_stays_text(attack, loans, tmp_path):
    frame, labels = loans
    frame["home town"] = frame["home town"].replace("Oslo", "=1+1")

    def model(rows):
        return np.where(rows["income"] > 50, "yes", "no")

    result = attack(model, frame, labels, budget="std", examples=tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "examples.csv")
    assert len(table) == round(80 * result.excess) and (model(table) != table.label).all()
    np.testing.assert_array_equal(table.income, result.adversarial_examples.income[table.row])
    assert "'=1+1" in set(table["home town"]) <= {"'=1+1", "Lima", "Pune"}


def test_examples_never_replace_files_or_leave_their_folder(attack, tmp_path):
    images = blots(6, 8)
    model = network(images)
    names = ["../up", "/root", ".", "a/b", ""]
    labels, asked = (
        np.array(names)[labelled(model, images)],
        {"eps": 9, "examples": tmp_path / "out"},
    )
    labels[labels == ""] = names[4] = "x"
    attack(model, images, labels, classes=names, **asked)
    assert len(list(tmp_path.glob("out/*/*.png"))) == 6 == len(list(tmp_path.rglob("*.png")))
    with pytest.raises(InputError, match="new or an empty folder"):
        attack(model, images, labels, classes=names, **asked)


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_preprocess_is_normalising_inside_the_model(attack, kind):
    images, mean, std = blots(20, 8), [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
    model, moments = network(images), [torch.tensor(own)[:, None, None] for own in (mean, std)]
    whole = Wrapped(model, before=lambda x: (x - moments[0]) / moments[1])
    labels = labelled(whole, images)
    theirs = attack(whole, images, labels).distances
    ours = attack(model.to(kind), images, labels, preprocess=(mean, std)).distances
    assert np.median(np.abs(ours / theirs - 1)) < (1e-3 if kind == torch.float32 else 0.1)
    with pytest.raises(InputError, match=r"normalises pixels on \[0, 1\] itself"):
        attack(model, images, labels, preprocess=(mean, std), scale=255)
    with pytest.raises(InputError, match="standard deviation"):
        attack(model, images, labels, preprocess=(120, 60))


def test_an_export_loads_only_when_trusted(attack, tmp_path):
    images = blots(8, 8)
    model = network(images)
    torch.export.save(torch.export.export(model, (pixels(images[:2]),)), tmp_path / "model.pt2")
    with pytest.raises(InputError, match="allow_pickle"):
        attack(tmp_path / "model.pt2", images)
    loaded = attack(tmp_path / "model.pt2", images, allow_pickle=True)
    np.testing.assert_allclose(loaded.distances, attack(model, images).distances, rtol=0.02)


def test_with_no_labels_the_model_s_own_answers_stand_in(blobs):
    rows, labels = blobs(3)
    model, asked = LogisticRegression().fit(rows, labels), {"metric": "l2", "eps": 0.1}
    result, known = (
        isoperim.audit(model, rows, **asked),
        isoperim.audit(model, rows, labels, **asked),
    )
    np.testing.assert_allclose(result.distances, known.prediction_change.distances, rtol=1e-4)
    assert result.risk == 0 and not (result.floor or result.ceiling or result.measure)
    assert "prediction change" in " ".join(str(result).split())
    with pytest.raises(InputError, match="no labels"):
        isoperim.audit(model, rows, balanced=True, **asked)


def test_a_streamed_folder_gives_the_answer_of_its_images_in_memory(tmp_path, monkeypatch):
    images = blots(60, 76)
    model = network(images)
    images = images[np.argsort(labelled(model, images), kind="stable")]
    for number, label in enumerate(labels := labelled(model, images)):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[number]).save(tmp_path / "data" / str(label) / f"{number:02}.png")
    asked = {"metric": "linf", "eps": 0.02, "minimal": False, "sample": 50, "effort": 0.3}
    monkeypatch.setenv("ISOPERIM_THREADS", "1")
    held = isoperim.audit(model, images, labels, limits=False, **asked)
    monkeypatch.setenv("ISOPERIM_THREADS", "3")
    monkeypatch.setattr(image_folders, "STREAMED_IMAGE_BYTES", 0)
    monkeypatch.setattr(audited_data, "SAMPLE_VALUES", 45 * images[0].size)
    monkeypatch.setattr(batches, "KEPT_VALUES", 0)
    for name in ("MEASURED_FROM", "TRAINED_FROM"):
        monkeypatch.setattr(f"isoperim.commands.audit.limits.{name}", 0)
    streamed = isoperim.audit(model, tmp_path / "data", **asked)
    np.testing.assert_array_equal(streamed.distances, held.distances)
    assert len(streamed.limit_rows) == 45 and "a random 45 of those rows" in str(streamed)
    for limit in (streamed.ceiling, streamed.measure):
        assert set(limit.held_out) < set(streamed.limit_rows) < set(streamed.rows)
    np.testing.assert_array_equal(
        streamed.ceiling.facts.labels.astype(int), labels[streamed.ceiling.held_out]
    )
    with pytest.raises(InputError, match="examples="):
        _ = streamed.adversarial_examples
    streamed.save(tmp_path / "r.npz")
    assert str(isoperim.load(tmp_path / "r.npz")) == str(streamed)


def test_batches_shrink_to_fit_the_device(monkeypatch):
    images = blots(1, 76)
    adapter, batch = pytorch.Module(network(blots(4, 76))), pixels(images).numpy()
    kept = 4 * (3 * 76 * 76 + 2 * 8 * 37 * 37)  # The input, and the convolution's output twice.
    monkeypatch.setattr(pytorch, "THREAD_BYTES", int(5.5 * kept))
    assert adapter.sized_for(batch).batch_rows == 5


def test_ctrl_c_reports_a_random_part_and_passes_no_gate(attack, tmp_path, monkeypatch, capsys):
    rows = np.sort(np.random.default_rng(0).normal(size=(2000, 1)), axis=0) * [1, 1]
    labels, asked = rows[:, 0] > 0, {"metric": "linf", "eps": 0.5, "effort": 0.1}
    whole, plain = (
        attack(lambda x: x - x[:, ::-1] * [2, 0], rows, labels, **asked),
        batches.Batches._batch,
    )

    def stopping(self, numbered):
        if numbered[0] == 3:
            raise KeyboardInterrupt
        return plain(self, numbered)

    monkeypatch.setattr(batches.Batches, "_batch", stopping)
    with pytest.raises(KeyboardInterrupt) as interrupt:
        isoperim.audit(lambda x: x - x[:, ::-1] * [2, 0], rows, labels, **asked)
    part = interrupt.value.partial_result
    assert part.partial and not whole.partial and len(part.rows) == 768 and part.floor is None
    np.testing.assert_allclose(part.distances, whole.distances[part.rows], rtol=1e-2)
    assert part.adversarial_risk == pytest.approx(whole.adversarial_risk, abs=0.05)
    np.savez(tmp_path / "data.npz", x=rows, y=labels)
    (tmp_path / "own.py").write_text("model = lambda x: x[:, 0]")
    command = f"audit {tmp_path}/data.npz --model {tmp_path}/own.py:model --metric l2 --eps 0.1"
    assert main([*command.split(), "--fail-above", "1", "--effort", "0.1"]) == 130
    assert "Partial: the audit was interrupted after a random 768 of" in capsys.readouterr().out


def test_a_real_ctrl_c_waits_for_the_partial_report(tmp_path):
    np.save(tmp_path / "data.npy", np.random.default_rng(0).normal(size=(5000, 2)))
    (tmp_path / "own.py").write_text(
        "import os, time\n"
        "from isoperim.support.interrupts import salvaging\n"
        "def model(rows):\n"
        "    if salvaging.is_set():\n"
        "        try:\n"
        f"            os.kill(os.getpid(), {signal.SIGINT.value}), time.sleep(9)\n"
        "        finally:\n"
        "            time.sleep(2)\n"
        "    return rows[:, 0]\n"
    )
    command = "-m isoperim audit data.npy --model own:model --metric l2 --eps 1 --save r.npz"
    done = subprocess.run([sys.executable, *command.split()], cwd=tmp_path, check=False)
    assert done.returncode == 130 and isoperim.load(tmp_path / "r.npz").partial


def test_a_quick_search_that_fails_outright_passes_no_gate(tmp_path):
    rows = np.random.default_rng(0).uniform(0.1, 0.2, (30, 2))
    np.savez(tmp_path / "data.npz", x=rows, y=np.zeros(30, int))
    (tmp_path / "thin.py").write_text("model = lambda x: (x[:, 0] == 0.15).astype(int)")
    command = f"audit {tmp_path}/data.npz --model {tmp_path}/thin.py:model --metric linf --eps 0.1"
    assert main([*command.split(), "--no-minimal", "--fail-above", "0.1", "--classes", "0,1"]) == 3


def test_rounding_beside_a_weak_smooth_path_is_masking(attack):
    images = blots(24, 16)
    model = network(images)
    masked = Wrapped(model, before=lambda x: (x * 32).round() / 32 + x.flip(1) / 100)
    found = attack(
        masked, images, labelled(masked, images), metric="linf", eps=4 / 255, minimal=False
    )
    assert found.settings.masked_gradients
    assert found.adversarial_risk >= by_hand(masked, images, 4 / 255) - 0.05
