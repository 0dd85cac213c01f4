"""Progress bars on standard error."""

from collections.abc import Iterable, Iterator

from tqdm import tqdm


def progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Pass `items` through, with a bar on a terminal once the work has taken a second."""
    return tqdm(items, desc=label, total=total, delay=1, leave=False, disable=total == 1 or None)


def progress_in_rows[Item](batches: Iterable[Item], label: str, sizes: list[int]) -> Iterator[Item]:
    """The same for slow batches of rows. The bar shows at once, and then the time left."""
    hidden = len(sizes) == 1 or None
    with tqdm(desc=label, total=sum(sizes), unit="row", leave=False, disable=hidden) as bar:
        for batch, size in zip(batches, sizes, strict=True):
            bar.update(size)
            yield batch
