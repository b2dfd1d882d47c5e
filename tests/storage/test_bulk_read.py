import os
import tarfile
import zipfile

import pytest

from avfeed import MediaError
from avfeed._storage.bulk_read import read_siblings

FILES = {f"{number}.bin": bytes([number]) * (number * 50) for number in range(6)}


def write(tmp_path, form):
    folder = tmp_path / ("odd.zip" if form == "folder named like a zip" else "v")
    folder.mkdir()
    for name, data in FILES.items():
        (folder / name).write_bytes(data)
    if form.startswith("folder"):
        return str(folder)
    if form == "tar":
        with tarfile.open(tmp_path / "a.tar", "w") as archive:
            archive.add(folder, "v")
        return f"{tmp_path}/a.tar/v"
    prefix = "" if form == "top of a zip" else "v/"
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, data in FILES.items():
            archive.writestr(prefix + name, data, zipfile.ZIP_DEFLATED if (form, name) == ("mixed zip", "2.bin") else 0)
    return f"{tmp_path}/a.zip/{prefix}"


@pytest.mark.parametrize("form", ["folder", "folder named like a zip", "zip", "top of a zip", "mixed zip", "tar"])
def test_any_choice_of_files_comes_in_the_order_asked(tmp_path, form):
    folder = write(tmp_path, form)
    for numbers in ([], range(6), [5, 0, 1, 3, 3, 2]):
        names = [f"{number}.bin" for number in numbers]
        assert read_siblings(folder, names) == [FILES[name] for name in names]
    with pytest.raises(MediaError, match=r"9\.bin: .*no such file"):
        read_siblings(folder, ["1.bin", "9.bin"])


def test_a_damaged_member_is_named(tmp_path):
    folder, archive = write(tmp_path, "zip"), tmp_path / "a.zip"
    archive.write_bytes(archive.read_bytes().replace(b"\3" * 150, b"\4" * 150))
    with pytest.raises(MediaError, match=r"3\.bin: .*checksum"):
        read_siblings(folder, list(FILES))


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(MediaError, match="not a regular file"):
        read_siblings(str(tmp_path), ["pipe"])
