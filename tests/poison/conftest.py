import numpy as np
import pytest
from sklearn.datasets import load_digits


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    """Starting worker processes takes longer than most of these tests."""
    monkeypatch.setenv("ISOPERIM_THREADS", "1")


@pytest.fixture(scope="session")
def digits():
    rows, labels = load_digits(return_X_y=True)
    return rows / 16, labels


@pytest.fixture
def line():
    """Forty points on a line, of which the last ten have label 1."""
    return np.arange(40.0)[:, None], (np.arange(40) >= 30).astype(int)


@pytest.fixture
def majority():
    """Label 1 for everything if most rows have it, so every answer is known in closed form."""

    def learn(rows, labels):
        vote = int(2 * labels.sum() > len(labels))
        return lambda queries: np.full(len(queries), vote)

    return learn
