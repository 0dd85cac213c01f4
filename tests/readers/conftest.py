import numpy as np
import pytest

from isoperim import InputError
from isoperim.data.readers import read


@pytest.fixture
def refusal():
    """The message with which `read` refuses its arguments."""

    def message(*arguments, **options):
        with pytest.raises(InputError) as caught:
            read(*arguments, **options)
        return str(caught.value)

    return message


@pytest.fixture
def grey():
    return np.random.default_rng(0).integers(0, 256, (6, 4, 5), dtype=np.uint8)


@pytest.fixture
def colour():
    return np.random.default_rng(1).integers(0, 256, (6, 32, 32, 3), dtype=np.uint8)


@pytest.fixture
def csv(tmp_path):
    """Write text to a file, byte for byte."""

    def write(text, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write
