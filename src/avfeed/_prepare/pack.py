"""`avfeed.pack`: workers turn rows into bytes, and one writer puts those into shards in the source's order."""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from avfeed._base.arrow_files import table_buffer
from avfeed._base.errors import ManifestError, warn
from avfeed._base.parallel import map_chunks
from avfeed._base.wording import byte_size
from avfeed._catalog.catalog import ItemTable
from avfeed._fill.binding import scan_kind
from avfeed._pack.audio import AudioForm
from avfeed._pack.format import (
    CATALOG,
    FORMAT,
    JOURNAL,
    MANIFEST,
    Pack,
    PackFile,
    Parts,
    is_pack,
    manifest_bytes,
    part_names,
)
from avfeed._pack.store import open_pack
from avfeed._prepare.chunks import Chunk, commonest, cut, unusable
from avfeed._prepare.contents import Contents, Forms, contents_of
from avfeed._prepare.destination import (
    Journal,
    destination_folder,
    files_in,
    refuse_inside,
    refuse_other_job,
    source_digest,
    writing_to,
)
from avfeed._prepare.estimate import Tables, expected_size, source_size
from avfeed._prepare.pack_report import PackReport, clipping_remark, growth_remark, make_report
from avfeed._prepare.pack_table import pack_table, with_media_causes
from avfeed._prepare.packers.video import VideoForm
from avfeed._prepare.shards import ShardWriter
from avfeed._scan.manifests.parquet import embedded_shards
from avfeed._scan.missing import missing_files
from avfeed._scan.options import Labels
from avfeed._scan.scan import scan_table
from avfeed._storage import Address, absolute, exists, is_remote, join, write_bytes

_CHUNK_BYTES = 4 << 20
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
    root: Address | None = None,
    format: str | None = None,
    names: Sequence[str] | None = None,
    labels: Labels = None,
    spans: bool = True,
    rename: Mapping[str, str] | None = None,
    ray: bool | str = False,
) -> PackReport:
    """Rewrite a corpus into the folder or URL `dest`, in the form that `recipe` reads fastest.

    `video` is the form of videos: "compact", the default for a `Sample`, is small and fast to load; "fine", the default
    for the built-in recipes, keeps each frame above 40 dB in RGB; "decoded" stores videos, frame folders and pictures
    raw. `lossless` instead keeps a video's exact pixels. If the recipe takes the same frames every epoch, only those
    are stored, unless `frames` is "all".

    `audio` is the form of audio files: "pcm" is exact and the fastest to load; "flac" is compact, and rounds to 16 bits
    what was lossy, resampled or mixed; "original" keeps each file's own bytes.

    `shard_size` is in bytes, and the other arguments are as for `scan`. After an interruption, the same call goes on
    where it stopped.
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
    refuse_inside(dest, source)
    if recipe.kind == "audio" and format is None and isinstance(source, str | os.PathLike) and os.fspath(source):
        source = embedded_shards(absolute(source)) or source  # They come before any loose files beside them.
    reading: dict[str, Any] = {"root": root, "format": format, "names": names, "labels": labels, "spans": spans}
    catalog = scan_table(source, kind=scan_kind(recipe), rename=rename, ray=ray, **reading)
    forms = Forms("lossless" if lossless else video, audio, all_frames=frames == "all")
    contents, media = contents_of(recipe, catalog, forms, ray=ray)
    if video is not None and not contents.holds_pictures:
        raise ValueError(f"video={video!r} is for videos and pictures, and this recipe reads none; leave it out")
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
        raise _nothing(catalog, reasons)
    expected, replaced = expected_size(contents, catalog, media, rows), source_size(contents, catalog, media, rows)
    job = {**contents.description(), "source_digest": _digest(catalog, media, rows)}
    journal, resumed = Journal(join(dest, JOURNAL)), len(rows)
    with writing_to(dest, "pack"):
        if exists(join(dest, MANIFEST)) and is_pack(dest):
            refuse_other_job(dest, vars(Pack(dest)), job)
        else:
            _claim(dest, journal, expected, growth_remark(expected, replaced, form))
            whole_job = {"format": FORMAT, "version": contents.version, **job, "shard_size": shard_size}
            with contextlib.closing(ShardWriter(dest, journal, whole_job)) as writer:
                resumed = sum(table.num_rows for table in writer.tables)
                todo = cut(catalog, rows[resumed:], _chunk_rows(contents, len(rows), expected), media)
                description = f"Packing about {byte_size(expected)}"
                work = partial(_pack_chunk, contents)
                for packed in map_chunks(work, todo, ray=ray, description=description, total=len(rows) - resumed):
                    for row_id, parts, columns in packed:
                        writer.add(row_id, parts, columns)
                writer.seal()
            _finish(dest, journal, catalog, media, rows, reasons, contents, writer, job)
        journal.remove()
    made, seconds = open_pack(dest), time.monotonic() - started
    report = make_report(
        made, expected_size=expected, source_size=replaced, audio=form, resumed=resumed, seconds=seconds
    )
    if report.clipped:
        warn(f'{dest}: packing as FLAC {clipping_remark(report)}; audio="pcm" or "original" keeps such samples')
    return report


def _digest(catalog: ItemTable, media: Tables, rows: NDArray[np.int64]) -> str:
    """A digest of what is packed. A medium's addresses follow from the catalog, and would tie it to one place."""
    tables = [catalog, *(medium.with_stored(medium.stored.drop_columns("path")) for medium in media.values())]
    return hashlib.sha256("".join(map(source_digest, tables)).encode() + rows.tobytes()).hexdigest()[:32]


def _chunk_rows(contents: Contents, count: int, expected: int) -> int:
    """How many rows a worker packs at a time."""
    return 1 if contents.is_slow else max(1, min(_CHUNK_BYTES * count // max(expected, 1), count // 64, 512))


def _claim(dest: str, journal: Journal, expected: int, growth: str | None) -> None:
    present = files_in(dest)
    if present and not journal.started():
        raise ValueError(
            f"{dest} holds files that are not a pack's, such as {next(iter(present))!r}; choose a new folder"
        )
    if not is_remote(dest) and (free := shutil.disk_usage(dest).free) < expected - sum(present.values()):
        warn(f"the pack will take about {byte_size(expected)}, and {dest} has {byte_size(free)} free")
    if growth and expected > _NOTABLE_BYTES:
        warn(f"the pack will take {byte_size(expected)}, {growth}")


def _pack_chunk(contents: Contents, chunk: Chunk) -> list[tuple[int, Parts, dict[str, Any]]]:
    return [
        (chunk.catalog[position]["row_id"], parts, {"error": None, **columns})
        for position, (parts, columns) in enumerate(contents.pack(chunk.catalog, chunk.media))
    ]


def _finish(
    dest: str,
    journal: Journal,
    source: ItemTable,
    media: Tables,
    rows: NDArray[np.int64],
    reasons: dict[int, str],
    contents: Contents,
    writer: ShardWriter,
    job: dict[str, Any],
) -> None:
    """Write the catalog, and then the manifest, which makes the pack whole."""
    packed = pa.concat_tables([table for table in writer.tables if table.num_rows], promote_options="permissive")
    failed = np.flatnonzero(packed["error"].is_valid().to_numpy())
    reasons = {**reasons, **dict(zip(rows[failed].tolist(), packed["error"].take(failed).to_pylist(), strict=True))}
    if not writer.shards:
        journal.remove()
        raise _nothing(source, reasons)
    data = table_buffer(pack_table(source, media, contents, rows, packed, reasons)).to_pybytes()
    write_bytes(join(dest, CATALOG), data)
    catalog = PackFile(CATALOG, len(data), hashlib.sha256(data).hexdigest())
    fields = {**job, "names_digest": source.names_digest(), "parts": part_names(packed), "meta": contents.meta}
    write_bytes(join(dest, MANIFEST), manifest_bytes(contents.version, catalog, writer.shards, **fields))


def _nothing(catalog: ItemTable, reasons: dict[int, str]) -> ManifestError:
    if missing := missing_files(catalog):
        return ManifestError(missing)
    if len(catalog) and catalog.absent().all():
        return ManifestError(f"nothing to pack: none of the {len(catalog)} rows names a media file")
    first = f", the first of which is {catalog[0].path}" if len(catalog) else ""
    return ManifestError(f"nothing to pack among {len(catalog)} items{first}: {commonest(reasons.values())}")
