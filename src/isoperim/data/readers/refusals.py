"""The refusals that the readers of files share."""

from collections.abc import Iterator
from contextlib import contextmanager

from isoperim.support.errors import InputError

MAX_FILE_BYTES = 4 << 30
"""Of a CSV file, a workbook or a pickle, once unpacked."""


def check_file_size(size: int, source: object) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{source} holds more than {MAX_FILE_BYTES >> 30} GiB, the limit for its format. "
            "Use a part of it, or save it as .npy, which has no limit."
        )


@contextmanager
def parsing(path: object, kind: str) -> Iterator[None]:
    """Turn a library's failure on a file into an InputError.

    Parsers raise nearly any type on damaged input, so no narrower list would be complete.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise InputError(
            f"Cannot read {path} as {kind}: {cause.splitlines()[0][:200].rstrip('.')}. "
            "Check that it is complete, readable and of that format."
        ) from error
