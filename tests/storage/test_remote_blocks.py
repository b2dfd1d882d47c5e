# ruff: noqa: F811
"""`shuffle="blocks"` on S3: the batches of the same corpus on disk, from few requests."""

import tarfile
import zipfile
from itertools import islice

import numpy as np
import pytest
import soundfile

import avfeed
from avfeed._loader import block_prefetch
from avfeed._storage import forget_remote, gathering
from avfeed._storage.remote import forget_version
from avfeed.outputs import Array, Audio
from avfeed.recipes import CodecTTS, Waveform
from tests.support.loading import digests
from tests.support.s3 import s3, s3_server  # noqa: F401
from tests.support.token_corpus import write_tokens

pytestmark = pytest.mark.slow
COUNT = 256
WAVES, TOKENS = Waveform(max_samples=1500, normalize=True), CodecTTS()
PAIRS = avfeed.Sample(audio=Audio(16000), code=Array(source=".npy"))
# Four windows of 16 blocks, in two lanes.
BLOCKS = {"shuffle": "blocks", "block_size": 4, "lanes": 2, "workers": 1}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    speech = tmp_path_factory.mktemp("speech")
    for number in range(COUNT):
        soundfile.write(speech / f"{number:03}.wav", rng.uniform(-1, 1, rng.integers(800, 2000)), 16000, "PCM_16")
        np.save(speech / f"{number:03}.npy", rng.random(4))
    with zipfile.ZipFile(root / "speech.zip", "w") as archive:
        for number, path in enumerate(sorted(speech.iterdir())):
            archive.write(path, path.name, zipfile.ZIP_STORED if number % 3 else zipfile.ZIP_DEFLATED)
    with tarfile.open(root / "speech.tar", "w") as tar:
        tar.add(speech, ".")
    avfeed.pack(speech, root / "pcm", WAVES, shard_size=400_000)
    avfeed.pack(speech, root / "flac", WAVES, audio="flac")
    avfeed.pack(speech, root / "pairs", PAIRS)
    tokens = tmp_path_factory.mktemp("tokens")
    write_tokens(tokens, COUNT)
    avfeed.pack(tokens, root / "tokens", TOKENS)
    return root


def uploaded(s3, corpus, name):
    """The catalog of a source on the store, of which nothing is in memory."""
    source = corpus / name
    catalog = avfeed.scan(s3.put_folder(source, name) if source.is_dir() else s3.put(name, source))
    forget_remote()
    s3.proxy.reset()
    return catalog


def epoch(source, recipe, **options):
    with avfeed.Loader(source, recipe, **BLOCKS | options) as loader:
        return digests(loader), loader.stats


@pytest.fixture
def sent(monkeypatch):
    """The extents of each request that is planned for the first epoch, whatever is fetched ahead for the next."""
    found, make = [], block_prefetch._Request.__init__

    def record(request, locator, pieces):
        if any(batch.plan.after.epoch == 0 or batch.plan.after[:3] == (1, 0, 0) for _, batch in pieces):
            found.append([extent for extent, _ in pieces])
        make(request, locator, pieces)

    monkeypatch.setattr(block_prefetch._Request, "__init__", record)
    return found


@pytest.mark.parametrize(
    ("name", "recipe", "options"),
    [
        ("pcm", WAVES, {"max_seconds": 0.5}),
        ("pcm", WAVES, {"batch_size": 5, "workers": 0}),
        ("flac", WAVES, {"max_seconds": 0.5, "workers": 3}),
        ("tokens", TOKENS, {"max_tokens": 500}),
        ("tokens", TOKENS, {"batch_size": 4, "buckets": np.arange(COUNT) % 2}),
        ("pairs", PAIRS, {"batch_size": 4}),
        ("speech.tar", WAVES, {"batch_size": 4}),
        ("speech.zip", WAVES, {"batch_size": 4}),
        ("pcm", lambda item, rng: {"bytes": item.read_audio().samples[0, :800]}, {"batch_size": 4, "workers": 2}),
    ],
)
def test_blocks_give_the_local_batches_despite_faults_with_a_request_each(s3, corpus, sent, name, recipe, options):
    catalog = uploaded(s3, corpus, name)
    s3.proxy.faults.extend([None, None, 503, None, None, "cut", None, "drop"])
    batches, stats = epoch(catalog, recipe, on_error="raise", **options)
    assert batches == epoch(corpus / name, recipe, **options)[0]
    assert not stats.slow_path
    assert COUNT / 4 <= len(sent) <= COUNT / 4 + 16  # Some blocks span two windows or shards.
    assert len(s3.proxy.log) < 3 * COUNT / 4 + 30  # The next epochs are on their way.


def test_tokens_of_a_block_are_copied_by_the_kernel(s3, corpus, monkeypatch):
    monkeypatch.setattr("avfeed._fill.tokens.read_codes", None)
    assert epoch(uploaded(s3, corpus, "tokens"), TOKENS, max_tokens=500)[0]


def test_reordered_filtered_and_mixed_packs_keep_their_blocks(s3, corpus, sent):
    rows = np.random.default_rng(0).permutation(COUNT)[:200]

    def mixed(pcm, flac):
        return avfeed.mix({"some": pcm.take(rows), "all": flac}, weights={"some": 1, "all": 1}, batches_per_epoch=40)

    remote = mixed(uploaded(s3, corpus, "pcm"), uploaded(s3, corpus, "flac"))
    local = mixed(avfeed.scan(corpus / "pcm"), avfeed.scan(corpus / "flac"))
    assert epoch(remote, WAVES, batch_size=8)[0] == epoch(local, WAVES, batch_size=8)[0]
    assert np.mean(list(map(len, sent))) > 3
    assert max(run[-1].stop - run[0].start for run in sent) < 12 * 5000


def test_ranks_fetch_each_byte_once_and_are_told_if_they_share_lanes(s3, corpus, sent):
    catalog = uploaded(s3, corpus, "pcm")
    for rank in range(2):
        epoch(catalog, WAVES, batch_size=4, rank=rank, world_size=2)
    assert len(sent) <= COUNT / 4 + 8 and sum(map(len, sent)) <= COUNT + 8
    with pytest.warns(avfeed.AvfeedWarning, match="3 rank.* cannot divide lanes=2 .* pass lanes=3"):
        batches, _ = epoch(catalog, WAVES, batch_size=4, rank=1, world_size=3)
    assert batches == epoch(corpus / "pcm", WAVES, batch_size=4, rank=1, world_size=3)[0]


def test_worker_processes_resume_seek_and_outlive_a_killed_one(s3, corpus):
    catalog = uploaded(s3, corpus, "pcm")
    expected, _ = epoch(corpus / "pcm", WAVES, batch_size=8)
    with avfeed.Loader(catalog, WAVES, batch_size=8, **BLOCKS | {"processes": 2}) as loader:
        assert digests(islice(loader, 5)) == expected[:5]
        state = loader.state_dict()
        assert digests([loader.batch_at(0, 20)]) == [expected[20]]
        assert digests(loader) == expected and not loader.stats.slow_path
        loader.load_state_dict(state)
        batches = iter(loader)
        head = digests(islice(batches, 3))
        loader._pipeline._workers._processes[0].process.kill()
        with pytest.warns(avfeed.AvfeedWarning, match="crashed"):
            assert head + digests(batches) == expected[5:]


@pytest.mark.parametrize("limit", [0, 100_000])
def test_a_window_that_does_not_fit_is_fetched_in_pieces_within_the_limit(s3, corpus, monkeypatch, limit):
    held, requested = [], []
    move, make = block_prefetch.BlockStream._request_from, block_prefetch._Request.__init__

    def record(stream, due):
        move(stream, due)
        held.append(sum(extent.size for extent, batch in requested if batch.notice.offset > due.offset))

    def note(request, locator, pieces):
        requested.extend(pieces)
        make(request, locator, pieces)

    monkeypatch.setattr(block_prefetch.BlockStream, "_request_from", record)
    monkeypatch.setattr(block_prefetch._Request, "__init__", note)
    with pytest.warns(avfeed.AvfeedWarning, match="fetched in pieces; raise prefetch_bytes"):
        batches, stats = epoch(uploaded(s3, corpus, "pcm"), WAVES, batch_size=4, prefetch_bytes=limit)
    assert batches == epoch(corpus / "pcm", WAVES, batch_size=4)[0] and not stats.slow_path
    assert limit / 2 <= max(held) <= limit


def test_large_items_are_left_to_their_readers(s3, corpus, sent, monkeypatch):
    monkeypatch.setattr(gathering, "_MAX_ITEM", 3600)
    batches, _ = epoch(uploaded(s3, corpus, "pcm"), WAVES, batch_size=4)
    assert batches == epoch(corpus / "pcm", WAVES, batch_size=4)[0]
    assert 3400 < max(extent.size for run in sent for extent in run) <= 3600


def test_a_bad_member_gets_the_stand_in_that_it_gets_on_disk(s3, tmp_path):
    with tarfile.open(tmp_path / "speech.tar", "w") as tar:
        for number in range(24):
            samples = np.full(900 + number, np.nan if number == 7 else number / 50)
            soundfile.write(tmp_path / "clip.wav", samples, 16000, "FLOAT")
            tar.add(tmp_path / "clip.wav", f"{number:02}.wav")
    sources = uploaded(s3, tmp_path, "speech.tar"), tmp_path / "speech.tar"
    with pytest.warns(avfeed.AvfeedWarning, match="07.wav"):
        (got, stats), (expected, _) = (epoch(source, WAVES, batch_size=4) for source in sources)
    assert got == expected and stats.failed == 1


@pytest.mark.parametrize("is_restored", [False, True])
def test_blocks_from_a_replaced_shard_never_reach_a_batch(s3, corpus, is_restored):
    catalog, shard = uploaded(s3, corpus, "tokens"), (corpus / "tokens/shard-00000.tar").read_bytes()
    expected = [batch["tokens"].tolist() for batch in avfeed.Loader(corpus / "tokens", TOKENS, batch_size=8, **BLOCKS)]
    other = bytearray(shard)
    for path in catalog.table["path"].to_pylist():
        other[sum(map(int, path.split(":")[-2:])) - 2] ^= 1
    url = s3.put("tokens/shard-00000.tar", bytes(other))
    with avfeed.Loader(catalog, TOKENS, batch_size=8, **BLOCKS | {"workers": 0}) as loader:
        if not is_restored:
            with pytest.raises(avfeed.StorageError, match="changed after the pack was opened"):
                next(iter(loader))
            return
        forget_remote()
        pipeline = loader._running()
        pipeline._seek(loader._position)
        with pipeline._prefetcher.claim(next(pipeline._stream))():
            assert gathering.gathered()
        for batch in pipeline._prefetcher._blocks._unclaimed.values():
            for request in batch.requests:
                request.complete()
        s3.put("tokens/shard-00000.tar", shard)
        forget_version(url)
        got = [pipeline._take()[1].batch["tokens"].tolist() for _ in range(4)]
    assert got == expected[1:5]


@pytest.mark.parametrize("name", ["pcm", "speech.tar"])
def test_an_outage_stops_the_loop_and_costs_no_item(s3, corpus, monkeypatch, name):
    catalog = uploaded(s3, corpus, name)
    monkeypatch.setenv("AVFEED_RETRY_SECONDS", "0")
    s3.proxy.outage = 503
    with avfeed.Loader(catalog, WAVES, batch_size=4, **BLOCKS) as loader:
        with pytest.raises(avfeed.StorageError, match="503"):
            next(iter(loader))
        s3.proxy.outage = None
        monkeypatch.delenv("AVFEED_RETRY_SECONDS")
        assert digests(loader) == epoch(corpus / name, WAVES, batch_size=4)[0] and not loader.failures


def test_stats_advise_blocks_only_where_they_would_help(s3, corpus):
    def advises(source, **options):
        with avfeed.Loader(source, WAVES, batch_size=4, workers=0, **options) as loader:
            list(islice(loader, 2))
            loader._meter.waited = loader._meter.elapsed
            return any('shuffle="blocks"' in line for line in loader.stats.advice)

    catalog = uploaded(s3, corpus, "pcm")
    assert advises(catalog)
    assert not advises(catalog, shuffle="blocks") and not advises(catalog, weights=np.ones(COUNT))
    assert not advises(corpus / "pcm")
