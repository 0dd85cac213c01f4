import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.datasets import load_wine

from isoperim.data import conversion
from isoperim.data.readers import read

TABLE = np.arange(12.0).reshape(4, 3) / 7


@pytest.mark.parametrize("array", [TABLE, TABLE[::2], TABLE[:, ::2], TABLE.T, TABLE > 1])
def test_an_array_is_shared_not_copied(array):
    array = array.view()
    array.flags.writeable = False
    rows = read(array).rows
    assert np.shares_memory(rows, array)
    assert_array_equal(rows, array)


def test_only_bytes_with_three_axes_are_images(grey):
    dataset = read(grey)
    assert (dataset.white, dataset.shape, dataset.rows.dtype) == (255, (4, 5), np.uint8)
    assert read(grey.reshape(6, 20)).white is None
    assert read(grey.astype(np.int64)).white is None


@pytest.mark.parametrize("kind", [">f8", ">i4", "f2", np.longdouble, object])
def test_unusual_types_become_ones_that_compile(kind):
    rows = read(np.array([[1, 2], [3, 4]], kind)).rows
    assert rows.dtype in (np.float32, np.float64, np.int32)
    assert rows.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.asfortranarray([[1, 2, np.inf], [3, 4, 5]]), "Row 0, column 2"),
        ([[1, 2], [3, "x"]], "'x', not a number"),
        ([[1, 2], [3]], "differ in shape"),
        (np.empty((0, 3)), "no values"),
        (np.ones((2, 2), complex), "complex"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), "Row 1 of the data has a masked value"),
        (None, "NoneType"),
        ("no/such/file.npy", "no file or folder"),
        ("https://example.invalid/a.csv", "Download it first"),
    ],
)
def test_bad_data_is_refused(refusal, data, cause):
    assert cause in refusal(data)


def test_options_that_cannot_apply_are_refused(refusal):
    assert "resize= (--resize) does not apply" in refusal(TABLE, resize=(2, 2))
    assert "label= (--label) does not apply" in refusal(TABLE, "kind")
    assert "height and a width" in refusal(TABLE, resize=32)


@pytest.mark.parametrize(
    "labels", [[1, 0, 2, 0], np.array([[1], [0], [2], [0]]), np.eye(3)[[1, 0, 2, 0]]]
)
def test_labels_as_a_vector_a_column_or_one_hot(labels):
    assert read(TABLE, labels).labels.tolist() == [1, 0, 2, 0]


def test_bad_labels_are_refused(refusal):
    assert "4 rows" in refusal(TABLE, [1, 2])
    assert "Row 2" in refusal(TABLE, ["a", "b", None, "a"])
    assert "Row 1" in refusal(TABLE, ["a", np.nan, "b", "a"])


@pytest.mark.parametrize("text", ["a\nb\nb\nc\n", "kind\na\nb\nb\nc\n", ",y\n0,a\n1,b\n2,b\n3,c\n"])
def test_labels_from_a_text_file(csv, text):
    assert read(TABLE, str(csv(text))).labels.tolist() == ["a", "b", "b", "c"]


def test_sparse_matrices(refusal):
    assert_array_equal(read(scipy.sparse.csr_matrix(TABLE)).rows, TABLE)
    assert "limit is 16 GiB" in refusal(scipy.sparse.coo_array((10**6, 10**6)))


def test_a_bunch_and_a_pair():
    wine = load_wine()
    dataset = read(wine, test=(wine.data[:5], wine.target[:5]))
    assert dataset.columns == tuple(wine.feature_names)
    assert_array_equal(dataset.labels, wine.target)
    assert_array_equal(dataset.test.labels, wine.target[:5])
    assert read(dataset) is dataset


def test_a_test_split_must_agree(refusal, grey):
    assert "shape (2,)" in refusal(TABLE, test=TABLE[:, :2])
    assert "8-bit images" in refusal(grey, test=grey / 255)
    assert "shape (5, 4)" in refusal(grey, test=grey.reshape(6, 5, 4))
    assert read(grey, test=grey[..., None]).test.shape == (4, 5)


def test_npy_is_mapped(tmp_path):
    np.save(tmp_path / "x.npy", TABLE)
    np.save(tmp_path / "y.npy", ["a", "b", "a", "b"])
    dataset = read(tmp_path / "x.npy", tmp_path / "y.npy")
    assert_array_equal(dataset.rows, TABLE)
    assert not dataset.rows.flags.writeable
    assert dataset.labels.tolist() == ["a", "b", "a", "b"]


def test_npz_in_the_keras_layout(tmp_path, grey):
    path = tmp_path / "keras.npz"
    np.savez_compressed(path, x_train=grey[:4], y_train=range(4), x_test=grey[4:], y_test=[7, 9])
    dataset = read(path)
    assert_array_equal(dataset.test.rows, grey[4:].reshape(2, 20))
    assert (dataset.labels.tolist(), dataset.test.labels.tolist()) == ([0, 1, 2, 3], [7, 9])
    assert len(read(path, test=grey[:3]).test.rows) == 3
    assert read(grey, test=path).test.labels.tolist() == [7, 9]


def test_npz_names(tmp_path, refusal):
    path = tmp_path / "a.npz"
    np.savez(path, TABLE)
    assert_array_equal(read(path).rows, TABLE)
    np.savez(path, X=TABLE, kind=[5, 6, 5, 6])
    assert "left out 'kind'" in read(path).notes[0]
    assert read(path, label="kind").labels.tolist() == [5, 6, 5, 6]
    np.savez(path, TABLE, TABLE)
    assert "'arr_0', 'arr_1'" in refusal(path)


def test_damaged_or_pickled_numpy_files(tmp_path, refusal, monkeypatch):
    npy, npz = tmp_path / "a.npy", tmp_path / "a.npz"
    np.save(npy, TABLE)
    npy.write_bytes(npy.read_bytes()[:-8])
    assert "greater than file size. Check that it is complete" in refusal(npy)
    np.savez(npz, x=np.array([{}, {}]))
    assert "Object arrays cannot be loaded" in refusal(npz)
    np.save(npy, np.array([{}, {}]))
    assert "Python objects" in refusal(npy)
    np.savez(npz, x=TABLE)
    monkeypatch.setattr(conversion, "MAX_BYTES", 50)
    assert "the limit is" in refusal(npz)
    npz.write_bytes(npz.read_bytes()[:-30])
    assert "Cannot read" in refusal(npz)


def test_arrays_import_no_library_that_they_do_not_need():
    script = (
        "import sys; from isoperim.data.readers import read; read([[1.0], [2.0]]);"
        "print(*{'duckdb', 'scipy', 'PIL', 'pandas', 'torch', 'joblib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_what_keras_loads(grey):
    dataset = read(((grey[:4], np.arange(4)), (grey[4:], np.array([7, 9]))))
    assert (len(dataset.rows), dataset.test.labels.tolist()) == (4, [7, 9])
