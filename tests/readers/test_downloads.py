"""IDX, CIFAR and SVHN files, written here from their published descriptions."""

import gzip
import os
import pickle
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from isoperim.data.readers import read

LABELS = np.array([3, 1, 4, 1, 5, 9], np.uint8)


def idx_bytes(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def write_mnist(folder, images, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    pack = gzip.compress if suffix else bytes
    for split, part in (("train", slice(4)), ("t10k", slice(4, 6))):
        (folder / f"{split}-images-idx3-ubyte{suffix}").write_bytes(pack(idx_bytes(images[part])))
        (folder / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx_bytes(LABELS[part])))


def planes(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def assert_split(dataset, images):
    assert (dataset.white, dataset.shape) == (255, images.shape[1:])
    assert (len(dataset.rows), dataset.rows.dtype) == (4, np.uint8)
    assert_array_equal(np.vstack([dataset.rows, dataset.test.rows]), images.reshape(6, -1))
    assert [*dataset.labels, *dataset.test.labels] == list(LABELS)


@pytest.mark.parametrize("suffixes", [[""], [".gz"], ["", ".gz"]])
def test_idx_as_torchvision_leaves_it(tmp_path, grey, suffixes):
    for suffix in suffixes:
        write_mnist(tmp_path / "MNIST" / "raw", grey, suffix)
    for folder in ("", "MNIST", "MNIST/raw"):
        assert_split(read(tmp_path / folder), grey)


def test_one_idx_file_finds_its_labels(tmp_path, grey):
    write_mnist(tmp_path, grey)
    dataset = read(tmp_path / "t10k-images-idx3-ubyte")
    assert (dataset.labels.tolist(), dataset.test) == ([5, 9], None)


def test_idx_floats_are_big_endian_and_not_images(csv):
    dataset = read(csv(idx_bytes(np.array([[1.5, -2]], ">f4"), 0x0D), "a.idx"))
    assert (dataset.rows.tolist(), dataset.white) == ([[1.5, -2]], None)


def test_several_downloads_need_a_choice(tmp_path, grey, refusal):
    write_mnist(tmp_path / "MNIST" / "raw", grey)
    write_mnist(tmp_path / "KMNIST" / "raw", grey)
    assert "several data sets" in refusal(tmp_path)


def test_damaged_idx(csv, grey, refusal):
    whole, boast = idx_bytes(grey), struct.pack(">HBB3I", 0, 8, 3, 2**31, 28, 28)
    assert "claims 120 bytes of data, and it holds 119" in refusal(csv(whole[:-1], "a.idx"))
    assert "cut short" in refusal(csv(gzip.compress(whole[:-1]), "a.idx.gz"))
    assert "ended before" in refusal(csv(gzip.compress(whole)[:-20], "a.idx.gz"))
    assert "more than its header" in refusal(csv(whole + b"0", "a.idx"))
    assert "cut short" in refusal(csv(boast, "a.idx"))
    assert "limit is 16 GiB" in refusal(csv(gzip.compress(boast), "a.idx.gz"))
    assert "IDX header" in refusal(csv("<html>", "a.idx"))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar10_pickles(csv, tmp_path, colour, protocol):
    parts = {"data_batch_1": slice(2), "data_batch_2": slice(2, 4), "test_batch": slice(4, 6)}
    for name, part in parts.items():
        batch = {b"data": planes(colour[part]), b"labels": list(LABELS[part])}
        csv(pickle.dumps(batch, protocol), f"cifar-10-batches-py/{name}")
    dataset = read(tmp_path)
    assert_split(dataset, colour)
    assert "only 2 of" in dataset.notes[0]


def test_a_batch_as_python_2_wrote_it(csv, colour):
    stream = (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00%btbU\x06labels]K\x07au."
    ) % planes(colour[:1]).tobytes()
    dataset = read(csv(stream, "test_batch"))
    assert_array_equal(dataset.rows[0], colour[0].ravel())
    assert dataset.labels.tolist() == [7]


@pytest.mark.parametrize("layout", ["binary", "python"])
def test_cifar100(csv, tmp_path, colour, layout):
    for name, part in (("train", slice(4)), ("test", slice(4, 6))):
        coarse, fine, data = LABELS[part] // 2, LABELS[part], planes(colour[part])
        if layout == "binary":
            csv(np.column_stack([coarse, fine, data]).tobytes(), f"{name}.bin")
        else:
            csv(pickle.dumps({"coarse_labels": coarse, "fine_labels": fine, "data": data}), name)
    assert_split(read(tmp_path), colour)
    assert read(tmp_path, label="coarse_labels").test.labels.tolist() == [2, 4]


def test_cifar10_binary(csv, tmp_path, colour, refusal):
    records = np.column_stack([LABELS, planes(colour)])
    csv(records[:4].tobytes(), "data_batch_1.bin")
    csv(records[4:].tobytes(), "test_batch.bin")
    assert_split(read(tmp_path), colour)
    assert "cut short" in refusal(csv(records.tobytes()[:-1], "test_batch.bin"))


def test_a_pickle_that_is_not_plain_data_never_runs(csv, tmp_path, colour, refusal):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert "not plain data" in refusal(csv(pickle.dumps({"data": MakesFolder()}), "test_batch"))
    assert not (tmp_path / "made").exists()
    assert "not plain data" in refusal(csv(pickle.dumps({"data": np.array([{}])}), "test_batch"))
    assert "truncated" in refusal(csv(pickle.dumps({"data": planes(colour)})[:99], "test_batch"))
    assert "not a CIFAR batch" in refusal(csv(pickle.dumps({"data": [1]}), "a.pkl"))


def test_svhn(tmp_path, colour, refusal):
    for name, part in (("train", slice(4)), ("test", slice(4, 6))):
        arrays = {"X": colour[part].transpose(1, 2, 3, 0), "y": LABELS[part, None]}
        savemat(tmp_path / f"{name}_32x32.mat", arrays, do_compression=True)
    assert_split(read(tmp_path), colour)
    path = tmp_path / "extra.mat"
    savemat(path, {"X": colour[:2].transpose(1, 2, 3, 0), "y": [[10], [1]]})
    assert read(path).labels.tolist() == [0, 1]
    path.write_bytes(path.read_bytes()[:999])
    assert "Cannot read" in refusal(path)
