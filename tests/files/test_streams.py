"""Saving to and loading from pipes, archives and compressed streams."""

import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support.files import load, saved

import fhe_gpu as fhe


class Counting(io.BytesIO):
    count = 0

    def read(self, size=-1):
        self.count += len(data := super().read(size))
        return data


@pytest.fixture
def x(ctx):
    return ctx.encrypt([7], level=0)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("buffering", [0, -1])
def test_a_full_non_blocking_pipe_is_an_error(ctx, buffering, wrapped):
    outlet, inlet = os.pipe()
    os.set_blocking(inlet, False)
    with open(outlet, "rb", 0) as source, open(inlet, "wb", buffering) as pipe:
        with pytest.raises(BlockingIOError):
            ctx.encrypt([[1]] * 8).save(SimpleNamespace(write=pipe.write) if wrapped else pipe)
        os.set_blocking(outlet, False)
        with pytest.raises(BlockingIOError, match="Use a blocking one"):
            fhe.load(source, context=ctx)


def test_a_writer_may_return_nothing_but_not_zero(x):
    pieces = []
    x.save(SimpleNamespace(write=lambda piece: pieces.append(bytes(piece))))
    assert b"".join(pieces) == saved(x)
    with pytest.raises(BlockingIOError, match="incomplete"):
        x.save(SimpleNamespace(write=lambda piece: 0))


@pytest.mark.parametrize(("module", "count"), [(gzip, 200), (bz2, 4), (lzma, 4)])
def test_a_compressed_stream_of_many_objects_is_read_once(ctx, x, module, count):
    data = saved(x)
    source = Counting(module.compress(data) * count)
    with module.open(source) as stream:
        assert all(saved(fhe.load(stream, context=ctx)) == data for _ in range(count))
    assert source.count <= len(source.getvalue())
    cut = io.BytesIO(module.compress(data)[:-999])
    with module.open(cut) as stream, pytest.raises(fhe.FormatError, match="truncated"):
        fhe.load(stream, context=ctx)


def test_gzip_over_a_pipe(ctx, x):
    outlet, inlet = os.pipe()

    def send():
        with open(inlet, "wb") as pipe, gzip.open(pipe, "wb", 1) as stream:
            x.save(stream)
            x.save(stream)

    with ThreadPoolExecutor(1) as pool, open(outlet, "rb") as pipe, gzip.open(pipe) as stream:
        sending = pool.submit(send)
        assert [saved(fhe.load(stream, context=ctx)) for _ in "ab"] == [saved(x)] * 2
        sending.result()


@pytest.mark.parametrize("mode", ["|", "|gz", ":gz"])
def test_members_of_a_tar_archive(ctx, x, mode):
    archive, data = io.BytesIO(), saved(x)
    with tarfile.open(fileobj=archive, mode="w" + mode) as tar:
        for name in "ab":
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    archive.seek(0)
    with tarfile.open(fileobj=archive, mode="r" + mode) as tar:
        assert [saved(fhe.load(tar.extractfile(each), context=ctx)) for each in tar] == [data] * 2


def test_a_member_of_a_zip_archive_and_an_object_that_only_reads(ctx, x):
    with zipfile.ZipFile(io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x", "w") as member:
            x.save(member)
        with archive.open("x") as member:
            assert saved(fhe.load(member, context=ctx)) == saved(x)
    assert saved(fhe.load(SimpleNamespace(read=io.BytesIO(saved(x)).read), context=ctx)) == saved(x)


def test_a_header_alone_allocates_nothing_though_the_length_is_unknown(ctx, secret):
    data, items = saved(secret.encrypt([[1]], level=0)), 2**13
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata, words = header["__metadata__"], header["words"]
    metadata["description"] = metadata["description"].replace('"batch":1', f'"batch":{items}')
    words["shape"][1] = items
    end = words["data_offsets"][1] = 32 + items * (words["data_offsets"][1] - 32)
    header["sha256"]["data_offsets"] = [end, end + 32]
    text = json.dumps(header).encode()
    stream = SimpleNamespace(
        read=io.BytesIO(len(text).to_bytes(8, "little") + text + bytes(99)).read
    )
    tracemalloc.start()
    try:
        with pytest.raises(fhe.FormatError, match="truncated"):
            fhe.load(stream, context=ctx)
        assert tracemalloc.get_traced_memory()[1] < end / 16
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b'"version":"1"', b'"version":"9"'),
        lambda data: data.replace(b'"description"', b'"descriptioN"'),
        lambda data: b"\xff" + data[1:],
    ],
    ids=["newer", "damaged header", "damaged length"],
)
def test_a_secret_key_that_cannot_be_loaded_is_still_not_replaced(x, secret, tmp_path, change):
    path, data = tmp_path / "secret", change(saved(secret))
    with pytest.raises(fhe.FormatError):
        load(data)
    path.write_bytes(data)
    with pytest.raises(FileExistsError, match="holds a secret key"):
        x.save(path)
    assert path.read_bytes() == data
    path.write_bytes(change(saved(x)))
    x.save(path)
    assert path.read_bytes() == saved(x)
