"""`avfeed.pack`: workers turn rows into bytes, and one writer puts those into shards in the source's order."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np

from avfeed._base.errors import warn
from avfeed._base.wording import byte_size
from avfeed._fill.binding import scan_kind
from avfeed._pack.audio import AudioForm
from avfeed._pack.format import (
    JOURNAL,
    MANIFEST,
    is_pack,
)
from avfeed._pack.store import open_pack
from avfeed._prepare.chunks import unusable
from avfeed._prepare.contents import Forms, contents_of
from avfeed._prepare.destination import (
    Journal,
    destination_folder,
    files_in,
    refuse_inside,
    writing_to,
)
from avfeed._prepare.estimate import expected_size, source_size
from avfeed._prepare.losses import check_failure_share
from avfeed._prepare.mending import install_mended
from avfeed._prepare.pack_job import PackJob, nothing_to_pack
from avfeed._prepare.pack_report import PackReport, clipping_remark, growth_remark, make_report
from avfeed._prepare.pack_table import with_media_causes
from avfeed._prepare.packers.video import VideoForm
from avfeed._scan.manifests.parquet import embedded_shards
from avfeed._scan.options import Labels
from avfeed._scan.scan import scan_table
from avfeed._storage import Address, absolute, exists, is_remote, join

_NOTABLE_BYTES = 1 << 30  # A smaller pack is done before a warning about its size could be acted on.


def pack(
    source: Any,
    dest: str | os.PathLike[str],
    recipe: Any,
    *,
    lossless: bool = False,
    video: VideoForm | None = None,
    frames: Literal["auto", "all"] = "auto",
    audio: AudioForm = "pcm",
    shard_size: int = 1 << 30,
    max_failure_share: float | None = None,
    root: Address | None = None,
    format: str | None = None,
    names: Sequence[str] | None = None,
    labels: Labels = None,
    spans: bool = True,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> PackReport:
    """Rewrite a dataset into a pack: a few large shards, in the form that `recipe` loads fastest.

    A pack is a source like any other, and needs none of the original files. Calling `pack` again with the same
    arguments resumes an interrupted run, and adds any items that could not be read before.

    Args:
        source: Anything that [`scan`][avfeed.scan] accepts.
        dest: A new or empty folder, or a URL. It must be outside the folders that hold the source's files.
        recipe: A `Sample` or a built-in recipe. Its outputs decide what is stored, and items that it cannot use are
            skipped.
        lossless: Store exact video pixels, at many times the size. Cannot be combined with `video`.
        video: How to store video. `"compact"` is small and fast to load. `"fine"` keeps each frame's PSNR above 40 dB
            in RGB. `"decoded"` stores videos, frame folders and images uncompressed. `None` means `"compact"` for a
            `Sample` and `"fine"` for a built-in recipe.
        frames: With `"auto"`, if the recipe reads the same frames every epoch, only those frames are stored. `"all"`
            stores every frame.
        audio: How to store audio files. `"pcm"` is exact and the fastest to load. `"flac"` is smaller, and rounds
            lossy, resampled or downmixed audio to 16 bits. `"original"` copies each file's bytes.
        shard_size: The size in bytes at which a new shard starts. Packing to a URL needs this much free space in the
            temporary folder.
        max_failure_share: Stop if more than this fraction of the items cannot be read. `None` means 0.05, but always
            tolerates up to 10 failures.
        root: The folder or URL that relative paths start from, as in [`scan`][avfeed.scan].
        format: The manifest format or corpus layout, as in `scan`.
        names: The column names of a manifest that has no header, as in `scan`.
        labels: How to derive class labels from folder names, as in `scan`.
        spans: Whether to cut items to their start and end columns, as in `scan`.
        rename: New names for manifest columns, as in `scan`.
        ray: Decode and encode on a Ray cluster: `True`, or the cluster's address. The pack's bytes are the same.

    Returns:
        A report with the pack's size and the skipped items.

    Raises:
        ManifestError: Too many items cannot be read, or there is nothing to pack.
        StorageError: `dest` cannot be written.
        ValueError: `dest` holds other files or a different pack, or another process is writing to it.

    Examples:
        >>> recipe = avfeed.recipes.Waveform()
        >>> report = avfeed.pack("speech/train.jsonl", "train.pack", recipe)
        >>> report.left_out
        ()
        >>> loader = avfeed.Loader("train.pack", recipe, batch_size=4)
    """
    started, dest = time.monotonic(), destination_folder(dest)
    if isinstance(recipe, type) or not hasattr(recipe, "select"):
        raise TypeError(f"recipe must be a recipe with its options, such as Waveform(); got {recipe!r}")
    if not isinstance(shard_size, int) or shard_size < 1:
        raise ValueError(f"shard_size must be a positive number of bytes, got {shard_size!r}")
    if audio not in get_args(AudioForm):
        raise ValueError(f'audio must be "pcm", "flac" or "original", got {audio!r}')
    if video is not None and video not in get_args(VideoForm):
        raise ValueError(f'video must be "compact", "fine" or "decoded", got {video!r}')
    if video is not None and lossless:
        raise ValueError(f"lossless=True and video={video!r} are two forms of video; pass one of them")
    if not isinstance(frames, str) or frames not in ("auto", "all"):
        raise ValueError(f'frames must be "auto" or "all", got {frames!r}')
    check_failure_share(max_failure_share)
    refuse_inside(dest, source)
    if recipe.kind == "audio" and format is None and isinstance(source, str | os.PathLike) and os.fspath(source):
        source = embedded_shards(absolute(source)) or source  # They come before any loose files beside them.
    reading: dict[str, Any] = {"root": root, "format": format, "names": names, "labels": labels, "spans": spans}
    catalog = scan_table(source, kind=scan_kind(recipe), rename=rename, ray=ray, **reading)
    forms = Forms("lossless" if lossless else video, audio, all_frames=frames == "all")
    contents, media = contents_of(recipe, catalog, forms, ray=ray)
    if video is not None and not contents.holds_frames:
        raise ValueError(f"video={video!r} is for videos and images, and this recipe reads none; leave it out")
    form = audio if contents.holds_audio_files else None
    if form is None and audio != "pcm":
        raise ValueError(
            f"audio={audio!r} is for audio files, and this recipe reads none; leave it out. "
            "A video's own audio is always stored as PCM"
        )
    refuse_inside(dest, None, catalog)
    for medium in media.values():
        refuse_inside(dest, None, medium.filter(~medium.absent()))
    reasons = with_media_causes(unusable(catalog, recipe), catalog, media)
    rows = np.setdiff1d(np.arange(len(catalog)), np.fromiter(reasons, np.int64), assume_unique=True)
    if not len(rows):
        raise nothing_to_pack(catalog, reasons)
    expected, replaced = expected_size(contents, catalog, media, rows), source_size(contents, catalog, media, rows)
    job = PackJob(catalog, media, contents, rows, reasons, expected, shard_size, max_failure_share, ray)
    with writing_to(dest, "pack"):
        install_mended(dest)
        if not (exists(join(dest, MANIFEST)) and is_pack(dest)):
            _claim(dest, expected, growth_remark(expected, replaced, form))
        resumed = job.run(dest)
    made, seconds = open_pack(dest), time.monotonic() - started
    report = make_report(
        made, expected_size=expected, source_size=replaced, audio=form, resumed=resumed, seconds=seconds
    )
    if report.clipped:
        warn(f'{dest}: packing as FLAC {clipping_remark(report)}; audio="pcm" or "original" keeps such samples')
    return report


def _claim(dest: str, expected: int, growth: str | None) -> None:
    """Check that `dest` is empty or holds an unfinished pack, and warn if the pack will be too large."""
    present = files_in(dest)
    if present and not Journal(join(dest, JOURNAL)).started():
        raise ValueError(
            f"{dest} holds files that are not a pack's, such as {next(iter(present))!r}; choose a new folder"
        )
    if not is_remote(dest) and (free := shutil.disk_usage(dest).free) < expected - sum(present.values()):
        warn(f"the pack will take about {byte_size(expected)}, and {dest} has {byte_size(free)} free")
    if growth and expected > _NOTABLE_BYTES:
        warn(f"the pack will take {byte_size(expected)}, {growth}")
