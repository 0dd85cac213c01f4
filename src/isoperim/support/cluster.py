"""Running blocks of work on a `dask.distributed` cluster."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from isoperim.support.errors import InputError
from isoperim.support.extras import extra
from isoperim.support.threads import LOOKAHEAD, in_order, serial_blas, thread_limit

CONNECT_SECONDS = 10


@contextmanager
def joined(address: str | None, data: object) -> Iterator[Any]:
    """A client for the scheduler at `address`, or the current one for a Dask array, or None."""
    if address is None:
        yield _current_client() if hasattr(data, "__dask_graph__") else None
        return
    distributed = extra("distributed", "dask", "scheduler= (--scheduler)")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one, or give its tcp://HOST:PORT."
        ) from error
    with client:
        if not worker_threads(client):
            raise InputError(f"The Dask scheduler at {address} has no workers. Start some first.")
        try:
            yield client
        except distributed.KilledWorker as error:
            raise InputError(
                f"Workers at {address} keep dying. Give them more memory, and read their logs."
            ) from error


def worker_threads(client: Any) -> int:
    return sum(client.nthreads().values())


def on_cluster[Item, Answer](
    client: Any, work: Callable[[Item], Answer], items: Iterable[Item]
) -> Iterator[Answer]:
    """Like `parallel_iter`. Items may hold futures. A lost worker's tasks are run again."""
    submit = partial(client.submit, as_task(work), pure=False)
    return in_order(submit, items, LOOKAHEAD * worker_threads(client))


def as_task[Answer](work: Callable[..., Answer]) -> Callable[..., Answer]:
    """`work` on one thread, as it runs locally, so that it rounds in the same way."""

    def task(*arguments: Any) -> Answer:
        with serial_blas(), thread_limit(1):
            return work(*arguments)

    return task


def _current_client() -> Any:
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        return distributed.get_client()
    except ValueError:
        return None
