"""Archives made by the standard library."""

import io
import tarfile
import warnings
import zipfile

import numpy as np

from avfeed._storage import list_files, read_bytes

FILES = {
    "clip/000.jpg": b"first",
    "clip/001.jpg": np.random.default_rng(0).bytes(3000),
    "clip/deep/x.txt": b"text " * 200,
    "clip0": b"",
    "long/" + "n" * 90 + "/" + "m" * 90 + ".wav": b"long name",
    "é 声.wav": b"PK\x01\x02" * 30,
}


class _Unseekable(io.BytesIO):
    def seek(self, *_):
        raise OSError


def zip_bytes(files=FILES, method=zipfile.ZIP_STORED, *, streamed=False, comment=b"", extra=b""):
    file = _Unseekable() if streamed else io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        archive.comment = comment
        for name, data in files.items() if isinstance(files, dict) else files:
            info = zipfile.ZipInfo(name)
            info.extra = extra
            archive.writestr(info, data, method)
    return file.getvalue()


def tar_bytes(files=FILES, form=tarfile.PAX_FORMAT, mode="w"):
    """A value is a file's bytes, or the type and link target of another kind of member."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, format=form) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (info.type, info.linkname), data = data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def contents(address):
    return {name: read_bytes(f"{address}/{name}") for name in list_files(address)["name"].to_pylist()}
