"""Packing and tokenising on a real Ray, which one module starts once."""

# ruff: noqa: F811
import os
import signal

import pytest

import avfeed
from avfeed._pack.verify import verify_pack
from avfeed._prepare.packers.tokens import TokenPacker
from tests.prepare.sample_corpus import SAMPLES, write_corpus
from tests.prepare.test_every_pack import PACKS, sources  # noqa: F401
from tests.prepare.test_pack import contents, make, source  # noqa: F401
from tests.prepare.test_pack_selection import RECIPES
from tests.prepare.test_tokenize import Faulty, codec, manifest  # noqa: F401
from tests.support.token_corpus import letters

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")]


@pytest.mark.parametrize("name", PACKS)
def test_ray_gives_the_bytes_that_threads_give(name, sources, tmp_path, ray_address):
    recipe, folder, lossless = PACKS[name]
    for to, ray in (("threads", False), ("ray", ray_address)):
        avfeed.pack(sources / folder, tmp_path / to, recipe, lossless=lossless, ray=ray)
    assert contents(tmp_path / "ray") == contents(tmp_path / "threads")


@pytest.mark.parametrize("form", ["flac", "original"])
def test_ray_packs_compact_audio_too(form, sources, tmp_path, ray_address):
    for to, ray in (("threads", False), ("ray", ray_address)):
        avfeed.pack(sources / "audio", tmp_path / to, PACKS["audio"][0], audio=form, ray=ray)
    assert contents(tmp_path / "ray") == contents(tmp_path / "threads")


@pytest.mark.parametrize("recipe", [SAMPLES["video-and-others"][0], RECIPES["spread"][0]], ids=["all", "some-frames"])
def test_ray_packs_second_media_too(recipe, tmp_path, ray_address):
    manifest = write_corpus(tmp_path / "corpus") / "movie_spans.jsonl"
    for to, ray in (("threads", False), ("ray", ray_address)):
        avfeed.pack(manifest, tmp_path / to, recipe, ray=ray)
    assert contents(tmp_path / "ray") == contents(tmp_path / "threads")


class DyingPacker(TokenPacker):
    """Kills its worker the first time that it meets row 6."""

    def __init__(self, marker):
        super().__init__()
        self.marker = marker

    def pack(self, item):
        if item["row_id"] == 6 and not self.marker.exists():
            self.marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return super().pack(item)


def test_ray_gives_the_same_bytes_also_when_a_worker_is_killed(source, tmp_path, ray_address, monkeypatch):
    local, marker = contents(make(source, tmp_path / "local").path), tmp_path / "killed"
    monkeypatch.setattr("avfeed._prepare.contents.TokenPacker", lambda: DyingPacker(marker))
    assert contents(make(source, tmp_path / "ray", ray=ray_address).path) == local
    assert int(marker.read_text()) != os.getpid()
    assert verify_pack(str(tmp_path / "ray"), ray=ray_address) == []


def test_ray_gives_the_same_files_also_when_a_worker_is_killed(codec, manifest, tmp_path, ray_address):
    dying = Faulty(tmp_path / "met", kill=True)
    avfeed.tokenize(manifest, tmp_path / "a/toy", model=codec[1], phonemize=dying, ray=ray_address)
    avfeed.tokenize(manifest, tmp_path / "b/toy", model=codec[1], phonemize=letters)
    assert dying.marker.exists()
    assert contents(tmp_path / "a/toy") == contents(tmp_path / "b/toy")
