"""One recipe per task: what a batch holds and how to fill it."""

from importlib import import_module as _import_module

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
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
