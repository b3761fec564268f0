"""How the files of each raster format begin."""

import struct

JPEG, PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
BMP_HEADER_SIZES = [struct.pack("<I", size) for size in (12, 40, 52, 56, 64, 108, 124)]


def is_raster(head: bytes) -> bool:
    return head.startswith((JPEG, PNG, *TIFF)) or (head[:2] == b"BM" and head[14:18] in BMP_HEADER_SIZES)
