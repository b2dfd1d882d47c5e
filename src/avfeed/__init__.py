"""avfeed is a fast, reproducible and resumable data loader for training on audio and video."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.6.0"

# Each name is imported on first use, so that `avfeed --help` loads neither FFmpeg nor Arrow.
_HOMES = {
    "AvfeedError": "_base.errors",
    "AvfeedWarning": "_base.errors",
    "ManifestError": "_base.errors",
    "MediaError": "_base.errors",
    "StateError": "_base.errors",
    "StorageError": "_base.errors",
    "Plan": "_plan.plan",
    "open_video": "_media.video.files",
    "VideoReader": "_media.video.reader",
    "read_audio": "_media.audio.files",
    "DecodedAudio": "_media.audio.files",
    "read_image": "_media.image.files",
    "Catalog": "_catalog.catalog",
    "Item": "_catalog.item",
    "scan": "_scan.scan",
    "Recipe": "_fill.protocol",
    "Sample": "recipes._sample",
    "Window": "_windows",
    "Spread": "_windows",
    "At": "_windows",
    "pack": "_prepare.pack",
    "tokenize": "_prepare.tokenize",
    "Loader": "_loader.loader",
    "mix": "_loader.mix",
    "bench": "_report.bench",
    "check": "_report.check",
    "preview": "_report.preview",
    # What those return, for annotations.
    "BenchReport": "_report.bench",
    "Trial": "_report.bench",
    "CheckReport": "_report.check.report",
    "Problem": "_report.check.report",
    "Summary": "_catalog.summary",
    "Preview": "_report.preview",
    "PackReport": "_prepare.pack_report",
    "TokenizeReport": "_prepare.tokenize",
    "Stats": "_loader.stats",
    "Failure": "_loader.failures",
    "Mix": "_loader.mix",
}

# Type checkers and editors read only literal lists and plain imports.
__all__ = [
    "At",
    "AvfeedError",
    "AvfeedWarning",
    "BenchReport",
    "Catalog",
    "CheckReport",
    "DecodedAudio",
    "Failure",
    "Item",
    "Loader",
    "ManifestError",
    "MediaError",
    "Mix",
    "PackReport",
    "Plan",
    "Preview",
    "Problem",
    "Recipe",
    "Sample",
    "Spread",
    "StateError",
    "Stats",
    "StorageError",
    "Summary",
    "TokenizeReport",
    "Trial",
    "VideoReader",
    "Window",
    "bench",
    "check",
    "mix",
    "open_video",
    "pack",
    "preview",
    "read_audio",
    "read_image",
    "scan",
    "tokenize",
]

if TYPE_CHECKING:
    from avfeed import compat as compat
    from avfeed import integrations as integrations
    from avfeed import outputs as outputs
    from avfeed import recipes as recipes
    from avfeed import transforms as transforms
    from avfeed._base.errors import AvfeedError, AvfeedWarning, ManifestError, MediaError, StateError, StorageError
    from avfeed._catalog.catalog import Catalog
    from avfeed._catalog.item import Item
    from avfeed._catalog.summary import Summary
    from avfeed._fill.protocol import Recipe
    from avfeed._loader.failures import Failure
    from avfeed._loader.loader import Loader
    from avfeed._loader.mix import Mix, mix
    from avfeed._loader.stats import Stats
    from avfeed._media.audio.files import DecodedAudio, read_audio
    from avfeed._media.image.files import read_image
    from avfeed._media.video.files import open_video
    from avfeed._media.video.reader import VideoReader
    from avfeed._plan.plan import Plan
    from avfeed._prepare.pack import pack
    from avfeed._prepare.pack_report import PackReport
    from avfeed._prepare.tokenize import TokenizeReport, tokenize
    from avfeed._report.bench import BenchReport, Trial, bench
    from avfeed._report.check import check
    from avfeed._report.check.report import CheckReport, Problem
    from avfeed._report.preview import Preview, preview
    from avfeed._scan.scan import scan
    from avfeed._windows import At, Spread, Window
    from avfeed.recipes._sample import Sample
else:

    def __getattr__(name: str) -> object:
        if name in ("compat", "integrations", "outputs", "recipes", "transforms"):
            return _import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "compat", "integrations", "outputs", "recipes", "transforms"]
