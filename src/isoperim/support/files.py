"""Writes that leave either the whole new file or the old one."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from isoperim.support.errors import InputError


def is_channel(path: Path) -> bool:
    """Whether `path` is a pipe, a device or this process's own output, which must stay in place."""
    if not os.path.exists(path):  # noqa: PTH110 - Path's own raises on a long name.
        return False
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return True
    return not (path.is_file() or path.is_dir())


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a draft beside `path`, and move it into place only if the block succeeds."""
    target = Path(path).expanduser()
    try:
        with target.open("ab") if is_channel(target) else _draft(target.resolve()) as stream:
            yield stream
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Choose another place."
        ) from error


@contextmanager
def _draft(target: Path) -> Iterator[BinaryIO]:
    draft, replaces = target.parent / f".isoperim-{secrets.token_hex(8)}.tmp", target.exists()
    if replaces and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    opener = partial(os.open, mode=0o600 if replaces else 0o666)
    with ExitStack() as cleanup, open(draft, "xb", opener=opener) as stream:
        cleanup.callback(draft.unlink, missing_ok=True)
        if replaces:
            _copy_access(target, draft)
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
        stream.close()
        draft.replace(target)


def _copy_access(old: Path, new: Path) -> None:
    """Let those read the new file who could read the old one, and nobody else."""
    known = old.stat()
    for owner in (known.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):  # Only root may give a file away, but a member may set its group.
            os.chown(new, owner, known.st_gid)
    with suppress(OSError):  # Some file systems keep no permissions.
        shutil.copystat(old, new)
        if new.stat().st_gid != known.st_gid:
            new.chmod(known.st_mode & ~0o070)
