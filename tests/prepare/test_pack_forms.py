"""The compact and the decoded form. `data/frozen/pack-4` was written once, and must load for ever."""

import io
import json
import shutil
import weakref

import av
import numpy as np
import pytest
from PIL import Image as Pillow

import avfeed
from avfeed import Sample, Spread, Window
from avfeed import transforms as T
from avfeed._media.video.files import VideoFile
from avfeed._pack.verify import verify_pack
from avfeed.outputs import Audio, Image, Video
from avfeed.recipes import Clips, Frames, Images, LipSync, Waveform
from tests.prepare.sample_corpus import assert_same, epochs, write_corpus
from tests.prepare.test_pack import contents, interrupt
from tests.support import AWKWARD, DATA
from tests.support.arrays import assert_close
from tests.support.marked_videos import write_marked

pytestmark = pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")

FROZEN = DATA / "frozen" / "pack-4"
CENTRE = Window(frames=2, stride=3, start="center")
# Each recipe, its manifest in the corpus, and the form.
FROZEN_PACKS = {
    "compact": (Sample(Window(frames=2), video=Video(T.Resize(9)), audio=Audio(500)), "movie_spans", "compact"),
    "some-frames": (Sample(CENTRE, video=Video(T.Resize(9)), audio=Audio(500)), "movie", "decoded"),
    "some-files": (Sample(CENTRE, video=Video(T.Resize(9))), "stills", None),
    "pictures": (
        Sample(CENTRE, video=Video(T.Resize(9)), cover=Image(T.Resize(6), source="cover")),
        "stills",
        "decoded",
    ),
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("forms") / "corpus")


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.square(a.astype(float) - b).mean(), 1e-30))


def planes_of(item):
    """The stored planes of each frame, as FFmpeg reads the row's file by itself."""
    with av.open(io.BytesIO(item.read_bytes())) as container:
        return [frame.to_ndarray() for frame in container.decode(video=0)]


def gradient(mark, width, height):
    """Colours that change slowly, and differ along both axes, so that halving chroma loses little."""
    rows, columns = np.mgrid[:height, :width]
    channels = 40 + 170 * columns / width, 40 + 170 * rows / height, np.full_like(rows, 60 + 5 * mark)
    return np.stack(channels, -1).astype(np.uint8)


def tagged(matrix):
    def setup(stream):
        stream.codec_context.colorspace, stream.codec_context.color_primaries = matrix, matrix
        stream.codec_context.color_trc = 1

    return setup


@pytest.mark.parametrize("size", [(48, 64), (45, 63), (1, 1)], ids=str)
@pytest.mark.parametrize(
    "source",
    [
        {},
        {"setup": tagged(1)},
        {"pix_fmt": "yuvj420p"},
        {"pix_fmt": "yuv420p10le", "setup": tagged(1)},
        {"pix_fmt": "yuv444p", "size": (127, 95)},
        {"codec": "png", "pix_fmt": "rgb24"},
    ],
    ids=["plain", "bt709", "full-range", "ten-bit", "odd-444", "rgb"],
)
def test_both_forms_keep_the_colours_of_any_source_at_any_size(tmp_path, source, size):
    (tmp_path / "source").mkdir()
    path = write_marked(tmp_path / "source/a.mov", **{"frames": 3, "size": (128, 96), "draw": gradient, **source})
    recipe = Sample(video=Video(T.Resize(size)))
    expected = epochs([path], recipe)[0]["video"]
    for form in "compact", "decoded":
        avfeed.pack([path], tmp_path / form, recipe, video=form)
        video = epochs(tmp_path / form, recipe)[0]["video"]
        assert video.shape == expected.shape
        assert psnr(video, expected) > 38
        assert np.abs((video - expected.astype(float)).mean(axis=(0, 1, 3, 4))).max() < 2


@pytest.mark.parametrize("name", ["rotate_90.mp4", "rotate_180.mp4", "rotate_270.mp4", "bt709.mp4", "full_range.mp4"])
def test_decoded_video_at_its_own_size_is_exact(tmp_path, name):
    recipe = Sample(Window(frames=3), video=Video(), crop=Video(T.RandomCrop(33)))
    avfeed.pack([AWKWARD / name], tmp_path / "pack", recipe, video="decoded")
    assert_same(epochs(tmp_path / "pack", recipe), epochs([AWKWARD / name], recipe))


@pytest.mark.parametrize("name", ["size_change.ts", "wide_pixels.mp4", "variable_rate.webm", "odd_size.webm"])
def test_a_compact_pack_draws_what_its_source_does(tmp_path, name):
    recipe = Sample(Window(frames=3, fps=5), video=Video(T.Resize(47), T.RandomCrop(40)))
    avfeed.pack([AWKWARD / name], tmp_path / "pack", recipe)
    batches, expected = epochs(tmp_path / "pack", recipe), epochs([AWKWARD / name], recipe)
    for batch, wanted in zip(batches, expected, strict=True):
        luma = [np.tensordot([0.299, 0.587, 0.114], one.pop("video"), (0, 2)) for one in (batch, wanted)]
        assert psnr(*luma) > 35
    assert_same(batches, expected)


def noise(mark, width, height):
    return np.random.default_rng(mark).integers(0, 256, (height, width, 3), dtype=np.uint8)


def test_one_pass_keeps_even_noise_above_40_db_of_the_resized_planes(tmp_path, monkeypatch):
    (tmp_path / "source").mkdir()
    path = write_marked(tmp_path / "source/a.mp4", frames=30, size=(64, 64), draw=noise, options={"crf": "5"})
    recipe, decode, held, counts = Sample(video=Video(T.Resize(61))), VideoFile.decode, weakref.WeakSet(), []

    def watched(*args):
        for number, picture in decode(*args):
            copy = type("Watched", (type(picture),), {})(picture.frame, args[0].info, picture.address)
            held.add(copy)
            counts.append(len(held))
            yield number, copy

    avfeed.pack([path], tmp_path / "decoded", recipe, video="decoded")
    monkeypatch.setattr(VideoFile, "decode", watched)
    avfeed.pack([path], tmp_path / "compact", recipe)
    assert len(counts) == 30 and max(counts) <= 3
    compact, decoded = (avfeed.scan(tmp_path / form)[0] for form in ("compact", "decoded"))
    worst = min(map(psnr, planes_of(compact), planes_of(decoded)))
    assert compact["psnr"] == pytest.approx(worst) and worst > 40
    assert (compact["video_codec"], compact["height"], compact["width"]) == ("mpeg4", 61, 61)


@pytest.mark.parametrize("options", [{}, {"video": "fine"}, {"video": "decoded"}, {"lossless": True}], ids=str)
def test_a_samples_pack_has_its_sources_keyframes(tmp_path, options):
    (tmp_path / "source").mkdir()
    write_marked(tmp_path / "source/a.mp4", frames=40, gop=19, options={"sc_threshold": "0"})
    (rows := tmp_path / "source/a.jsonl").write_text('{"path": "a.mp4"}\n{"path": "a.mp4", "offset": 0.2}\n')
    avfeed.pack(rows, tmp_path / "pack", Sample(Window(frames=2), video=Video(T.Resize(16))), **options)
    for item, keyframes in zip(avfeed.scan(tmp_path / "pack"), ([0, 19, 38], [14, 33]), strict=True):
        with item.open_video() as packed, avfeed.open_video(item.path) as file:
            assert packed.keyframes.tolist() == keyframes
            assert set(keyframes) <= set(file.keyframes.tolist())
    for window in Window(frames=2, start="keyframe"), Spread(2, keyframes=True):
        batches = [epochs(where, Sample(window, video=Video(T.Resize(16)))) for where in (tmp_path / "pack", rows)]
        np.testing.assert_array_equal(*([batch["video_times"] for batch in each] for each in batches))


def test_a_pack_warns_a_recipe_that_reads_the_colours_or_the_audio_that_it_dropped(corpus, tmp_path):
    avfeed.pack(corpus / "stills.jsonl", tmp_path / "grey", Frames(2, channels=1), video="decoded")
    with pytest.warns(avfeed.AvfeedWarning, match=r"channels=1 \(not 3\)"):
        avfeed.Loader(tmp_path / "grey", Sample(video=Video()))
    avfeed.pack(corpus / "movie.jsonl", tmp_path / "silent", Sample(video=Video()))
    with pytest.warns(avfeed.AvfeedWarning, match=r"sample_rate=None \(not 8000\)"):
        avfeed.Loader(tmp_path / "silent", Sample(video=Video(), audio=Audio(8000, optional=True)))


def test_outputs_of_several_sizes_keep_non_square_pixels_if_they_agree(tmp_path):
    source, stored = [AWKWARD / "wide_pixels.mp4"], Video(square_pixels=False)
    recipe = Sample(Spread(2), a=stored, b=Video(T.Resize(32), square_pixels=False))
    avfeed.pack(source, tmp_path / "pack", recipe, video="decoded")
    assert_same(epochs(tmp_path / "pack", recipe), epochs(source, recipe))
    with pytest.raises(ValueError, match="must agree on square_pixels"):
        avfeed.pack(source, tmp_path / "other", Sample(a=stored, b=Video()))


@pytest.mark.parametrize("recipe", [Clips(0.2, size=32), Frames(2, size=(16, 32)), LipSync(32, num_frames=2)], ids=repr)
def test_a_built_in_recipe_packs_finely_unless_asked(corpus, tmp_path, recipe):
    source = corpus / "movie.jsonl"
    for form in None, "fine", "compact", "decoded":
        avfeed.pack(source, dest := tmp_path / str(form), recipe, video=form)
        assert json.loads((dest / "pack.json").read_text())["version"] == (1 if form in (None, "fine") else 4)
        videos = [epochs(where, recipe)[0]["video"] for where in (dest, source)]
        assert psnr(*(video * 127.5 if video.dtype.kind == "f" else video for video in videos)) > 30
    assert contents(tmp_path / "None") == contents(tmp_path / "fine")


@pytest.mark.parametrize(
    ("recipe", "main"),
    [
        (Frames(4, xflip=True, sampling="random"), "stills_spans"),
        (Frames(4, size=(20, 24), channels=1, xflip=True), "stills"),
        (Frames(3, channels=1), "stills_spans"),
        (Frames(2, size=(20, 21), xflip=True), "stills"),
        (Images(channels=4, size=16), "cover"),
        (Sample(Window(frames=3), video=Video(T.RandomResizedCrop(16), T.Normalize(0.5, 0.5))), "stills"),
        (Sample(video=Video(T.Resize(24), T.RandomCrop(16), T.RandomHorizontalFlip())), "stills_spans"),
        (Sample(image=Image(T.RandomCrop(8)), frame=Video(source="maybe_cover", optional=True)), "cover"),
        (Sample(Window(frames=3, short="loop"), video=Video()), "mixed"),
    ],
)
def test_decoded_pictures_give_the_batches_of_their_files(corpus, tmp_path, recipe, main):
    report = avfeed.pack(source := corpus / f"{main}.jsonl", tmp_path / "pack", recipe, video="decoded")
    assert_same(epochs(tmp_path / "pack", recipe), epochs(source, recipe))
    assert report.expected_size == pytest.approx((tmp_path / "pack/shard-00000.tar").stat().st_size - 1024, rel=0.25)
    avfeed.pack(tmp_path / "pack", tmp_path / "again", recipe, video="decoded")
    assert_same(epochs(tmp_path / "again", recipe), epochs(source, recipe))


@pytest.mark.slow
def test_decoded_pictures_are_still_read_checked_and_converted(corpus, tmp_path):
    recipe = Sample(image=Image(), other=Image(source="maybe_cover", optional=True), video=Video(source="stills"))
    avfeed.pack(corpus / "cover.jsonl", dest := tmp_path / "pack", recipe, video="decoded")
    item, picture = avfeed.scan(dest)[0], avfeed.read_image(corpus / "cover/0.png")
    for read in item.read_image(), item.read_image(source="maybe_cover"), item.open_video().frames([0])[0]:
        np.testing.assert_array_equal(read, picture)
    grey = np.asarray(Pillow.open(corpus / "cover/0.png").convert("L"))
    np.testing.assert_array_equal(epochs(dest, Images(channels=1), shuffle=False)[0]["image"][0, 0], grey)
    assert avfeed.check(dest, recipe, deep=True).ok
    with pytest.raises(ValueError, match="holds decoded images"):
        avfeed.pack(dest, tmp_path / "files", recipe)


def test_decoded_pictures_of_another_size_warn(corpus, tmp_path):
    avfeed.pack(corpus / "stills.jsonl", tmp_path / "pack", Frames(2, size=16), video="decoded")
    with pytest.warns(avfeed.AvfeedWarning, match="other options: size="):
        avfeed.Loader(tmp_path / "pack", Frames(2, size=24))


@pytest.mark.parametrize(
    ("main", "first", "then"),
    [
        ("movie", {}, {"video": "fine"}),
        ("movie", {"video": "fine"}, {}),
        ("movie", {}, {"video": "decoded"}),
        ("movie", {}, {"frames": "all"}),
        ("movie", {}, {"recipe": Sample(Window(frames=2, start="first"), video=Video())}),
        ("stills", {"frames": "all"}, {"video": "decoded", "frames": "all"}),
    ],
)
def test_a_pack_resumes_only_in_the_form_that_it_began_in(corpus, tmp_path, main, first, then):
    source, given = corpus / f"{main}.jsonl", {"recipe": Sample(CENTRE, video=Video())}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, 1)
        avfeed.pack(source, tmp_path / "resumed", **given | first)
    with pytest.raises(ValueError, match="was made with"):
        avfeed.pack(source, tmp_path / "resumed", **given | then)
    assert [avfeed.pack(source, tmp_path / to, **given | first).resumed for to in ("resumed", "whole")] == [1, 0]
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"video": "raw"}, 'video must be "compact"'),
        ({"video": "compact", "lossless": True}, "pass one of them"),
        ({"frames": 16}, 'frames must be "auto" or "all"'),
        ({"video": "decoded"}, "this recipe reads none"),
    ],
)
def test_a_wrong_form_is_refused(corpus, tmp_path, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        avfeed.pack(corpus / "noisy.jsonl", tmp_path / "pack", Waveform(), **options)
    assert not (tmp_path / "pack").exists()


@pytest.mark.parametrize("name", FROZEN_PACKS)
def test_a_frozen_pack_of_version_4_gives_its_frozen_batch(name, tmp_path):
    folder = str(shutil.copytree(FROZEN / name, tmp_path / name))
    assert verify_pack(folder) == []
    batch = epochs(folder, FROZEN_PACKS[name][0])[0]
    for key, values in np.load(FROZEN / f"{name}.npz").items():
        # Decoders of JPEG and of MPEG-4 may round a level differently, which converting to RGB can triple.
        tolerance = {"some-files": 1, "compact": 3}.get(name, 0) if key == "video" else 0
        assert_close(batch[key], values, tolerance, key)
