"""A bounds-checked parser for Universal Binary JSON, the format of XGBoost's .ubj files."""

from typing import Any

import numpy as np

NUMBER_DTYPES = {
    marker.encode(): np.dtype(f">{code}")
    for marker, code in zip("iUIlLdD", ("i1", "u1", "i2", "i4", "i8", "f4", "f8"), strict=True)
}
CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def parse_ubjson(content: bytes) -> Any:
    r"""Parse one document. Raises `ValueError` if it is truncated or malformed.

    >>> parse_ubjson(b"{i\x01a[$U#i\x02\x07\x09}")
    {'a': [7, 9]}
    """
    parser = _UbjsonParser(content)
    return parser.read_value(parser.read_bytes(1))


class _UbjsonParser:
    def __init__(self, content: bytes) -> None:
        self.content, self.offset = content, 0

    def read_bytes(self, size: int) -> bytes:
        start, self.offset = self.offset, self.offset + size
        if not start <= self.offset <= len(self.content):
            raise ValueError(f"the UBJSON data is truncated: it needs {size} bytes at {start}")
        return self.content[start : self.offset]

    def skip_marker(self, marker: bytes) -> bool:
        """Consume `marker` if it is next, and return whether it was."""
        is_next = self.content.startswith(marker, self.offset)
        self.offset += is_next
        return is_next

    def read_numbers(self, marker: bytes, count: int) -> list[Any]:
        if (dtype := NUMBER_DTYPES.get(marker)) is None:
            raise ValueError(f"the UBJSON marker {marker!r} before offset {self.offset} is invalid")
        return list(np.frombuffer(self.read_bytes(count * dtype.itemsize), dtype).tolist())

    def read_length(self) -> int:
        return int(self.read_numbers(self.read_bytes(1), 1)[0])

    def read_string(self) -> str:
        return self.read_bytes(self.read_length()).decode()

    def read_value(self, marker: bytes) -> Any:
        if marker == b"{":
            members = {}
            while not self.skip_marker(b"}"):
                name = self.read_string()
                members[name] = self.read_value(self.read_bytes(1))
            return members
        if marker == b"[":
            return self.read_array()
        if marker == b"S":
            return self.read_string()
        return CONSTANTS[marker] if marker in CONSTANTS else self.read_numbers(marker, 1)[0]

    def read_array(self) -> list[Any]:
        element_marker = self.read_bytes(1) if self.skip_marker(b"$") else None
        if self.skip_marker(b"#"):
            count = self.read_length()
            if element_marker:
                return self.read_numbers(element_marker, count)
            return [self.read_value(self.read_bytes(1)) for _ in range(count)]
        elements = []
        while not self.skip_marker(b"]"):
            elements.append(self.read_value(self.read_bytes(1)))
        return elements
