import struct
import zlib

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

from isoperim.data.readers import images, read


@pytest.fixture
def save(tmp_path):
    def write(name, image, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
        return path

    return write


def png(width, height, depth, colour_type, data):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(data), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def deep_colour_tiff():
    """One uncompressed RGB pixel with 16 bits a channel."""
    tags = {256: 1, 257: 1, 258: 16, 259: 1, 262: 2, 273: 8, 277: 3, 279: 6}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II" + struct.pack("<HI6xH", 42, 14, len(tags)) + entries + bytes(4)


def test_the_same_pixels_from_every_source(tmp_path, save, csv, grey):
    for number, image in enumerate(grey):
        save(f"png/{number}.png", image)
    np.savez(tmp_path / "a.npz", x=grey)
    np.savetxt(tmp_path / "a.csv", grey.reshape(6, -1), "%d", ",")
    idx = csv(struct.pack(">4I", 0x803, *grey.shape) + grey.tobytes(), "a.idx")
    for source in (tmp_path / "png", tmp_path / "a.npz", idx, torch.from_numpy(grey)):
        dataset = read(source)
        assert (dataset.white, dataset.shape) == (255, (4, 5))
        assert_array_equal(dataset.rows, grey.reshape(6, -1), strict=True)
    assert_array_equal(read(tmp_path / "a.csv").rows, grey.reshape(6, -1))


def test_splits_classes_and_strays(tmp_path, save, csv, colour):
    names = ["Train/a/1.png", "Train/a/2.PNG", "Train/b/x/1.bmp", "Train/b/x/2.tif", "test/b/1.png"]
    for name, image in zip(names, colour, strict=False):
        save(f"set/{name}", image)
    save("set/val/a/1.png", colour[5])
    save("set/Train/preview.png", colour[5])
    csv("junk", "set/Train/a/._1.png")
    csv("junk", "set/Train/a/Thumbs.db")
    (tmp_path / "set/Train/a/loop").symlink_to(tmp_path / "set")
    dataset = read(tmp_path)
    assert_array_equal(dataset.rows, colour[:4].reshape(4, -1))
    assert_array_equal(dataset.test.rows, colour[4:5].reshape(1, -1))
    assert (dataset.labels.tolist(), dataset.test.labels.tolist()) == (list("aabb"), ["b"])
    assert all(name in " ".join(dataset.notes) for name in ("Thumbs.db", "'val'", "preview.png"))


def test_train_can_be_a_class(tmp_path, save, grey):
    save("car/1.png", grey[0])
    save("train/1.png", grey[1])
    assert read(tmp_path).labels.tolist() == ["car", "train"]


def test_grey_palette_and_alpha_among_colour(tmp_path, save, colour):
    palette = Image.fromarray(colour[1]).quantize(16)
    save("0.png", colour[0, ..., 0])
    save("1.png", palette, transparency=bytes(range(16)))
    save("2.png", np.dstack([colour[2], colour[3, ..., 0]]))
    save("3.png", colour[3, ..., :2])
    greys = colour[[0, 3], ..., :1].repeat(3, axis=-1)
    expected = np.stack([greys[0], palette.convert("RGB"), colour[2], greys[1]])
    assert_array_equal(read(tmp_path).rows, expected.reshape(4, -1))


def test_a_grey_palette_stays_grey(tmp_path, save, grey):
    save("0.gif", grey[0])
    save("1.png", Image.fromarray(grey[1]).convert("P"))
    assert_array_equal(read(tmp_path).rows, grey[:2].reshape(2, -1))


def test_a_grey_test_folder_follows_colour_training_images(tmp_path, save, colour):
    save("0.png", colour[0, ..., 0])
    assert_array_equal(read(colour, test=tmp_path).test.rows[0], colour[0, ..., 0].repeat(3))


def test_mixed_sizes(tmp_path, save, refusal):
    save("a.png", np.full((4, 6), 9, np.uint8))
    save("b.png", np.full((8, 8), 200, np.uint8))
    assert all(part in refusal(tmp_path) for part in ("a.png is 4 by 6", "b.png", "--resize"))
    dataset = read(tmp_path, resize=(2, 3))
    assert (dataset.shape, dataset.rows.tolist()) == ((2, 3), [[9] * 6, [200] * 6])


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_kept(tmp_path, save, refusal, suffix):
    save(f"a.{suffix}", np.full((2, 2), 40_001, np.uint16))
    for resize in (None, (3, 3)):
        dataset = read(tmp_path, resize=resize)
        assert (dataset.white, set(dataset.rows[0])) == (65535, {40_001})
    save("b.png", np.zeros((2, 2), np.uint8))
    assert "differ in depth" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (png(1, 1, 16, 2, bytes(7)), "more than 8 bits"),
        (deep_colour_tiff(), "more than 8 bits"),
        (b"P6 1 1 65535 " + bytes(6), "more than 8 bits"),
        (png(9_000, 9_000, 8, 0, b""), "limit is 80,000,000 pixels"),
        (png(50_000, 50_000, 8, 0, b""), "exceeds limit"),
        (png(99, 99, 8, 0, np.random.default_rng(0).bytes(9_900))[:60], "Cannot read"),
        (b"not an image", "Cannot read"),
    ],
    ids=range(7),
)
def test_bad_images_are_refused_by_name(tmp_path, csv, refusal, content, cause):
    csv(content, "bad.png")
    assert all(part in refusal(tmp_path) for part in (cause, "bad.png"))


def test_several_frames_are_refused(tmp_path, save, grey, refusal):
    save("a.tif", grey[0], save_all=True, append_images=[Image.fromarray(grey[1])])
    assert "several frames" in refusal(tmp_path)


def test_a_folder_without_images(tmp_path, csv, refusal):
    csv("a,b", "table.csv")
    assert "It holds 'table.csv'" in refusal(tmp_path)


@pytest.mark.parametrize("threshold", ["SMALL_FILE_BYTES", "FILES_TO_REPAY_PROCESSES"])
def test_threads_and_processes_keep_the_order(tmp_path, save, csv, refusal, monkeypatch, threshold):
    monkeypatch.setenv("ISOPERIM_THREADS", "2")
    monkeypatch.setattr(images, threshold, 0)
    monkeypatch.chdir(tmp_path)
    for number in range(256):
        save(f"{number:03}.png", np.full((1, 1), number, np.uint8))
    assert read(".").rows.ravel().tolist() == list(range(256))
    csv("junk", "300.png")
    assert "300.png" in refusal(".")
