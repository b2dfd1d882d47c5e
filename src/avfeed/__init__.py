"""avfeed feeds audio and video to model training: fast, right, repeatable, resumable."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported on first use, so that `avfeed --help` loads neither FFmpeg nor Arrow.
_HOMES = {
    "AvfeedError": "_errors",
    "AvfeedWarning": "_errors",
    "ManifestError": "_errors",
    "MediaError": "_errors",
    "StateError": "_errors",
    "StorageError": "_errors",
    "Plan": "_plan.plan",
    "open_video": "_media.video",
    "read_audio": "_media.audio",
    "read_image": "_media.image",
    "Catalog": "_catalog.catalog",
    "Item": "_catalog.item",
    "scan": "_catalog.scan",
    "Recipe": "recipes._protocol",
    "pack": "_prepare.pack",
    "tokenize": "_prepare.tokenize",
    "Loader": "_loader.loader",
    "mix": "_loader.mix",
    "bench": "_report.bench",
    "check": "_report.check",
    "preview": "_report.preview",
}

__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("compat", "integrations", "recipes"):
            return _import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "compat", "integrations", "recipes"]
