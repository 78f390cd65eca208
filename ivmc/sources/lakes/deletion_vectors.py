"""Reads one deletion vector of a Delta table, as the protocol stores it. `deltalake` can only read all of them."""

from __future__ import annotations

import base64
import struct
import uuid
import zlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from pyroaring import BitMap64

from ivmc.sources.lakes.snapshot import LakeError, unsupported
from ivmc.sources.stores import plain_path

_MAGIC = struct.pack("<I", 1681511377)  # the portable format of 64-bit Roaring bitmaps follows
_UUID_LENGTH = 20
_DIGITS, _LOWER, _UPPER = "0123456789", "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_Z85_TO_BASE85 = str.maketrans(
    _DIGITS + _LOWER + _UPPER + ".-:+=^!/*?&<>()[]{}@%$#", _DIGITS + _UPPER + _LOWER + "!#$%&()*+-;<=>?@^_`{|}~"
)

Descriptor = Mapping[str, Any]  # as `get_add_actions` gives it


def file_of(location: str, vector: Descriptor) -> str | None:
    """Return the file that holds a vector, or None if it is inline."""
    kind, text = vector["storageType"], vector["pathOrInlineDv"]
    if kind != "u":
        return plain_path(unquote(text)) if kind == "p" else None
    name = f"deletion_vector_{uuid.UUID(bytes=_decode(text[-_UUID_LENGTH:]))}.bin"
    return "/".join(filter(None, [location, text[:-_UUID_LENGTH], name]))


def deleted_positions(store: Any, location: str, vector: Descriptor) -> BitMap64:
    """In a file, the bitmap lies between its size and its checksum, which are both big-endian."""
    size = vector["sizeInBytes"]
    if file := file_of(location, vector):
        start = 1 if vector["offset"] is None else vector["offset"]  # the first byte is the file's version
        stored = store.cat_file(file, start, start + size + 8)
        data = stored[4:-4]
        if stored != struct.pack(">I", size) + data + struct.pack(">I", zlib.crc32(data)):
            raise LakeError(f"the deletion vector in {file} is damaged")
    else:
        data = _decode(vector["pathOrInlineDv"])[:size]
    if not data.startswith(_MAGIC):
        raise unsupported("a deletion vector in an unknown format")
    return BitMap64.deserialize(data[len(_MAGIC) :])


def _decode(z85: str) -> bytes:
    return base64.b85decode(z85.translate(_Z85_TO_BASE85))
