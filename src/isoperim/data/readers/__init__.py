"""One `read` for every source of rows. Each library is imported only when its format is met."""

from isoperim.data.readers.entry import read

__all__ = ["read"]
