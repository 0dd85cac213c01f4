"""The versions that it takes to repeat a result."""

import platform
from importlib.metadata import version


def versions() -> dict[str, str]:
    packages = ("isoperim", "numpy", "scipy", "numba", "scikit-learn")
    return {name: version(name) for name in packages} | {"python": platform.python_version()}
