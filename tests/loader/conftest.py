import shutil

import pytest

import avfeed


@pytest.fixture(scope="session")
def catalog(speech_folder):
    return avfeed.scan(speech_folder)


@pytest.fixture
def damage(speech_folder, tmp_path):
    """Scan a copy of the speech, then overwrite some of its files."""

    def damaged(*rows):
        catalog = avfeed.scan(shutil.copytree(speech_folder, tmp_path / "speech"))
        for row in rows:
            (tmp_path / "speech" / f"{row:03d}.wav").write_bytes(b"<html>not found</html>")
        return catalog

    return damaged
