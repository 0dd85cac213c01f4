import json
import os
from pathlib import Path

import numpy as np
import pytest

import isoperim
from isoperim import InputError
from isoperim.commands.measure.witnesses.methods import METHODS

ROWS = np.random.default_rng(0).standard_normal((200, 4))


@pytest.fixture
def saved(tmp_path):
    isoperim.measure(ROWS, metric="l2", eps=1, risk=0.1, method="halfspace").save(tmp_path / "r")
    return tmp_path / "r"


def rewrite(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive) | changes
    with path.open("wb") as stream:
        np.savez(stream, **arrays)


@pytest.mark.parametrize("method", METHODS)
def test_every_witness_comes_back_whole(tmp_path, method):
    metric = METHODS[method].metrics[-1]
    options = {"metric": metric, "eps": [1, 2], "risk": 0.1, "method": method, "effort": 0.1}
    curve = isoperim.curve(ROWS, fixed=None if metric == "angular" else [3], **options)
    curve.save(tmp_path / "curve.npz")
    loaded = isoperim.load(tmp_path / "curve.npz")
    assert loaded.to_dict() == curve.to_dict()
    assert str(loaded) == str(curve)
    assert np.array_equal(loaded[1].witness(ROWS + 0.1), curve[1].witness(ROWS + 0.1))


@pytest.mark.parametrize("method", ["halfspace", "boxes", "balls", "trees", "quadric", "additive"])
def test_files_of_version_1_still_open(method):
    """These files are never regenerated. Their examples are rows, so they check the witness."""
    result = isoperim.load(Path(__file__).with_name("version1") / f"{method}.npz")
    stored = result.scores[result.held_out.searchsorted(result.example_rows)]
    assert (result.method, result.threat.metric) == (method, result.settings.metric)
    assert result.to_frame()["upper_bound"].tolist() == [result.upper_bound]
    assert np.allclose(result.witness(result.examples), stored, atol=1e-12)
    assert result.risk == len(result.region_rows) / result.settings.held_out_rows


def test_a_newer_version_asks_for_an_upgrade(saved):
    header = json.loads(np.load(saved)["header"].item())
    rewrite(saved, header=json.dumps(header | {"version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        isoperim.load(saved)


def test_a_steep_witness_is_refused(saved):
    rewrite(saved, **{"0-normal": np.ones(4)})
    with pytest.raises(InputError, match="Lipschitz"):
        isoperim.load(saved)


def test_a_pickle_is_never_run(saved):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (saved.with_name("ran"),)

    rewrite(saved, **{"0-normal": np.array([Trap()])})
    with pytest.raises(InputError, match="not a whole saved result"):
        isoperim.load(saved)
    assert not saved.with_name("ran").exists()


@pytest.mark.parametrize("kept", [0, 10, 3000])
def test_a_truncated_file_is_refused(saved, kept):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(InputError, match="not a whole saved result"):
        isoperim.load(saved)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_older_file(saved, monkeypatch, failure):
    def fail(_):
        raise failure

    result, before = isoperim.load(saved), saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError if isinstance(failure, OSError) else KeyboardInterrupt):
        result.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
