"""Small files for tests of attachments."""

import base64
import random
import struct
import zlib


def png(side=20, seed=0):
    """Noise, so that its size is about three bytes for each pixel."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")


def encoded(data):
    return base64.b64encode(data).decode()


PNG = png()
BLOCK = {"type": "image", "data": encoded(PNG), "mimeType": "image/png"}
LABEL = f"[attached: image-1.png (image/png, {len(PNG):,} bytes)]"
PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
