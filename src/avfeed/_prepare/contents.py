"""Chooses what a pack stores for a recipe: one packer for the files in `path`, and one for each other `source`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from avfeed._base.errors import MediaError
from avfeed._catalog.catalog import ItemTable
from avfeed._catalog.frame_rows import (
    LISTED_FRAMES,
    SOURCE_FIRST_FRAME,
    SOURCE_FRAMES,
    first_frame_in_file,
    holds_video_files,
    listed_frames,
)
from avfeed._catalog.item import TableItem
from avfeed._catalog.second_media import LEAD, holds_decoded_pictures, holds_resized_pictures, names_own_file
from avfeed._fill.binding import BoundRecipe, DeclaredRecipe, bind
from avfeed._fill.columns import ColumnOutput, TextOutput
from avfeed._fill.declaration import Context
from avfeed._fill.frames import PictureOutput, SteppedFrameOutput
from avfeed._fill.media import Media
from avfeed._fill.output import Output
from avfeed._fill.part import Wanted
from avfeed._fill.waves.outputs import WaveOutput
from avfeed._pack.audio import AudioForm
from avfeed._pack.format import Parts, medium_column, medium_part
from avfeed._prepare.packers.arrays import ArrayPacker
from avfeed._prepare.packers.audio import AudioPacker, SourceAudioPacker
from avfeed._prepare.packers.clip_encoders import FlacEncoder, PcmEncoder
from avfeed._prepare.packers.decoded_images import DecodedImagePacker
from avfeed._prepare.packers.images import ImagePacker
from avfeed._prepare.packers.original_audio import OriginalAudioPacker
from avfeed._prepare.packers.packer import EmptyPacker, FramePacker, Packed, Packer, has_square_pixels
from avfeed._prepare.packers.text import TextPacker
from avfeed._prepare.packers.tokens import TokenPacker
from avfeed._prepare.packers.video import MixedPacker, VideoForm, VideoPacker
from avfeed._prepare.selection import Selection, Shares, sampled_shares
from avfeed._storage.failures import refuse_shortage


@dataclass(frozen=True)
class Forms:
    """How the user wants media stored."""

    video: VideoForm | Literal["lossless"] | None = None  # None leaves it to the recipe
    audio: AudioForm = "pcm"
    all_frames: bool = False


@dataclass(frozen=True)
class Medium:
    source: str
    kind: str
    packer: Packer
    # Whether to record where a span's frames lay in its file. Its size, its draws and its boxes depend on that.
    keeps_place: bool = False

    def pack(self, item: TableItem, wanted: Mapping[str, Wanted]) -> Packed:
        if isinstance(self.packer, FramePacker) and "frames" in self.packer.settings:
            parts, columns = self.packer.pack_wanted(item, wanted.get(self.source, Wanted([], [])))
        else:
            parts, columns = self.packer.pack(item)
        if self.keeps_place:
            columns[SOURCE_FRAMES] = item.get(SOURCE_FRAMES, item.get("num_frames"))
            columns[LISTED_FRAMES] = listed_frames(item.catalog).item(item.index)
            with item.catalog.store.open_frames(item.catalog, item.index) as video:
                columns[SOURCE_FIRST_FRAME] = first_frame_in_file(item.catalog, item.index, video)
        return parts, columns


@dataclass(frozen=True)
class Contents:
    """Encodes rows into the parts that are stored. It holds no table, so it is cheap to send to a worker."""

    own: Medium
    media: Sequence[Medium]  # in the order of their numbers, from 1
    meta: Mapping[str, Any]  # what the pack keeps of the catalog's
    keeps_lead: bool  # whether rows are spans of videos, on whose first frame the second media depend
    selection: Selection | None = None  # if only the frames that the recipe takes are stored

    @property
    def version(self) -> int:
        return max([self.own.packer.version, *(max(medium.packer.version, 2) for medium in self.media)])

    @property
    def holds_audio_files(self) -> bool:
        return any(m.kind == "audio" and not isinstance(m.packer, EmptyPacker) for m in (self.own, *self.media))

    @property
    def holds_frames(self) -> bool:
        return any(isinstance(medium.packer, FramePacker) for medium in (self.own, *self.media))

    @property
    def is_slow(self) -> bool:
        return any(medium.packer.is_slow for medium in (self.own, *self.media))

    def description(self) -> dict[str, Any]:
        """What `pack.json` says of the contents."""
        own = {"kind": self.own.kind, "settings": dict(self.own.packer.settings)}
        media = [{"source": m.source, "kind": m.kind, "settings": dict(m.packer.settings)} for m in self.media]
        return {**own, "media": media} if media else own

    def pack(self, catalog: ItemTable, tables: Mapping[str, ItemTable]) -> Iterator[Packed]:
        """Yield each row's parts and columns, for all media. A row with a bad file has only an `error` column."""
        bound = None if self.selection is None else self.selection.bind(catalog, tables)
        for row in range(len(catalog)):
            yield self._pack_row(catalog[row], tables, bound)

    def _pack_row(self, item: TableItem, tables: Mapping[str, ItemTable], bound: BoundRecipe | None) -> Packed:
        try:
            wanted = {} if bound is None else bound.wanted(bound.media_of(item.catalog), item.index)
            parts, columns = (Parts(), {}) if item.catalog.absent()[item.index] else self.own.pack(item, wanted)
            if self.keeps_lead:
                columns[LEAD] = item.lead()
        except MediaError as error:
            return Parts(), {"error": _cause(item, error)}
        for number, medium in enumerate(self.media, 1):
            second = tables[medium.source][item.index]
            if second.catalog.absent()[item.index]:
                continue
            try:
                second_parts, second_columns = medium.pack(second, wanted)
            except MediaError as error:
                return Parts(), {"error": f"{file_name(second, item.catalog.root)}: {_cause(second, error)}"}
            parts |= {medium_part(number, name): part for name, part in second_parts.items()}
            columns |= {medium_column(number, name): value for name, value in second_columns.items()}
        return parts, columns


def contents_of(
    recipe: Any, catalog: ItemTable, forms: Forms, *, ray: bool | str = False
) -> tuple[Contents, dict[str, ItemTable]]:
    """Choose the packers from a recipe's outputs. Also return the tables of its second media, in the packers' order."""
    if not isinstance(recipe, DeclaredRecipe):
        packer = _packer_without_outputs(recipe, catalog, forms)
        return Contents(Medium("path", catalog.kind, packer), [], _kept_meta(catalog, packer.kept_meta), False), {}
    media = Media(catalog, ray=ray)
    bound = BoundRecipe(recipe, Context([media]))
    outputs = bound.outputs
    rule = None if forms.all_frames else bound.declaration.frame_rule
    pictured = {output.source for output in outputs if isinstance(output, PictureOutput)}
    timed = {source for source in pictured if media.tables[source].kind != "image"}
    selection = Selection(recipe) if rule and timed else None
    shares = sampled_shares(bound, media) if selection else {}

    def medium(source: str) -> Medium:
        table = media.tables[source]
        readers = [output for output in outputs if output.decodes and output.source == source]
        packer = _packer(table, readers, forms) if readers or source != "path" else EmptyPacker()
        if rule and source in timed and isinstance(packer, FramePacker):
            packer.keep_only(rule, shares.get(source, Shares()))
        if holds_resized_pictures(table) and isinstance(packer, FramePacker) and not packer.settings.get("size"):
            packer.settings = {**packer.settings, "resized": True}
        is_sized = any(isinstance(output, SteppedFrameOutput) and not output.still for output in readers)
        return Medium(source, table.kind, packer, is_sized and _has_spans(table))

    tables = {source: media.tables[source] for source in sorted(media.tables) if source != "path"}
    own = medium("path")
    kept_meta: list[str] = []
    written_sources = {output.source for output in bind(recipe, []).outputs if output.decodes} - {"path", *tables}
    if any(names_own_file(catalog, source) for source in written_sources):
        kept_meta.append("path_names")  # An output calls `path` by the manifest's name for it.
    named = [output.column for output in outputs if isinstance(output, ColumnOutput | TextOutput)]
    if any(not catalog.has(name) and name.lower() in catalog.meta.get("column_names", ()) for name in named):
        kept_meta.append("column_names")  # And likewise for another column.
    has_frames = catalog.kind in ("video", "frames") and not isinstance(own.packer, EmptyPacker)
    meta = _kept_meta(catalog, [*own.packer.kept_meta, *kept_meta])
    keeps_lead = bool(tables) and has_frames and _has_spans(catalog)
    return Contents(own, list(map(medium, tables)), meta, keeps_lead, selection), tables


def plain_contents(catalog: ItemTable, audio: AudioForm) -> Contents:
    """Describe a pack of the files in `path` at their original size and rate, which any recipe could load."""
    return Contents(Medium("path", catalog.kind, _packer(catalog, [], Forms(audio=audio))), [], {}, False)


def file_name(second: TableItem, root: str) -> str:
    """Return a second medium's address without the leading folders that it shares with the catalog's `root`."""
    if second.catalog.store.packed:
        return str(second["source_path"])
    folders = root.split("/")[:-1]
    shared = ("/".join(folders[:count]) + "/" for count in range(len(folders), 1, -1))
    return second.path.removeprefix(next(filter(second.path.startswith, shared), ""))


def _packer(table: ItemTable, outputs: Sequence[Output], forms: Forms) -> Packer:
    if holds_video_files(table):
        choices = {has_square_pixels(output.framing) for output in outputs if isinstance(output, PictureOutput)}
        if len(choices) > 1 and table.has("_pixel_aspect"):
            raise ValueError("a pack holds each video once, so all outputs that read it must agree on square_pixels")
        videos = VideoPacker(outputs, forms.video)
        return videos if table.kind == "video" else MixedPacker(videos, _image_packer(table, outputs, forms))
    match table.kind:
        case "audio":
            return _audio_packer(table, outputs, forms.audio)
        case "array":
            return ArrayPacker(table, outputs)
        case "text":
            return TextPacker()
        case "tokens":
            return TokenPacker()
    return _image_packer(table, outputs, forms)


def _image_packer(table: ItemTable, outputs: Sequence[Output], forms: Forms) -> FramePacker:
    if forms.video == "decoded":
        return DecodedImagePacker(outputs)
    if holds_decoded_pictures(table):
        raise ValueError(
            f'{table.root}: this pack holds decoded images and not their files; pass video="decoded", '
            "or pack its source"
        )
    return ImagePacker()


def _audio_packer(table: ItemTable, outputs: Sequence[Output], form: AudioForm) -> Packer:
    readers = [output.reader.whole_clips() for output in outputs if isinstance(output, WaveOutput)]
    encoder = PcmEncoder() if form == "pcm" else FlacEncoder(rounds=True)
    packer: Packer
    if form == "original":
        packer = OriginalAudioPacker(table, readers)
    elif len({(reader.sample_rate, reader.channels) for reader in readers}) == 1:
        packer = AudioPacker(table, readers[0], encoder)
    else:
        packer = SourceAudioPacker([reader.sample_rate for reader in readers], encoder)
    if form != "pcm":
        packer.version, packer.settings = 3, {**packer.settings, "audio": form}
    return packer


def _packer_without_outputs(recipe: object, catalog: ItemTable, forms: Forms) -> Packer:
    """Choose a packer for a recipe with no declared outputs. Only images and tokens are stored alike for all."""
    if catalog.kind in ("image", "frames", "tokens") and not holds_video_files(catalog):
        return _packer(catalog, [], Forms(video=forms.video))
    what = "video" if holds_video_files(catalog) else catalog.kind
    raise TypeError(
        f"{what} is packed for a Sample or a built-in recipe, whose outputs say what to store; got {recipe!r}. "
        "Pack for a Sample with the outputs that it reads, and load that pack with your own recipe"
    )


def _has_spans(table: ItemTable) -> bool:
    return any(table.array(name) is not None for name in ("offset", "duration", "source_offset"))


def _kept_meta(catalog: ItemTable, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in catalog.meta.items() if name in (*names, "classes")}


def _cause(item: TableItem, error: MediaError) -> str:
    refuse_shortage(error)
    inner = error.path.removeprefix(item.path).lstrip("/")  # a frame of a folder, say
    return f"{inner}: {error.cause}" if inner else error.cause
