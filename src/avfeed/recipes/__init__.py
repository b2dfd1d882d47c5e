"""The seven built-in recipes. A recipe says what a batch holds for one task."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

_HOMES = {
    "AudioText": "_audio_text",
    "Clips": "_clips",
    "CodecTTS": "_codec_tts",
    "Frames": "_frames",
    "Images": "_images",
    "LipSync": "_lipsync",
    "Masking": "_waveform",
    "Waveform": "_waveform",
}

__all__ = ["AudioText", "Clips", "CodecTTS", "Frames", "Images", "LipSync", "Masking", "Waveform"]

if TYPE_CHECKING:
    from avfeed.recipes._audio_text import AudioText
    from avfeed.recipes._clips import Clips
    from avfeed.recipes._codec_tts import CodecTTS
    from avfeed.recipes._frames import Frames
    from avfeed.recipes._images import Images
    from avfeed.recipes._lipsync import LipSync
    from avfeed.recipes._waveform import Masking, Waveform
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _import_module("avfeed._ops.native").warn_if_missing()
        return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
