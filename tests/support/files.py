"""Files in memory."""

import hashlib
import io
import json

import fhe_gpu as fhe


def saved(value):
    file = io.BytesIO()
    value.save(file)
    return file.getvalue()


def load(data, allow_insecure=True, **options):
    return fhe.load(io.BytesIO(data), allow_insecure=allow_insecure, **options)


def edited(data, change):
    """``change(metadata, description, body)`` edits in place, and the checksum is made to match."""
    end = 8 + int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8:end]), bytearray(data[end:-32])
    metadata = header["__metadata__"]
    description = json.loads(metadata["description"])
    change(metadata, description, body)
    metadata["description"] = json.dumps(description)
    text = json.dumps(header).encode()
    whole = len(text).to_bytes(8, "little") + text + body
    return whole + hashlib.sha256(whole).digest()
