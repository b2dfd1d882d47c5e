"""Rejects combinations of a window and outputs that cannot work, whatever the dataset."""

from collections.abc import Mapping

import numpy as np

from avfeed._base.errors import warn
from avfeed._windows import AnyWindow, Window
from avfeed.outputs import Array, Audio, Column, Image, Text, Video

AnyOutput = Video | Image | Audio | Text | Array | Column

_IN_EVERY_BATCH = "index", "valid", "failed", "source", "start_seconds"
_KINDS = {Video: "video", Image: "image", Audio: "audio", Array: "array"}  # the first that reads a file names its kind


def check_sample(window: object, outputs: Mapping[str, object]) -> None:
    if window is not None and not isinstance(window, AnyWindow):
        hint = "; outputs are keywords, as in Sample(audio=Audio(16000))" if isinstance(window, AnyOutput) else ""
        raise ValueError(f"a Sample's first argument is a Window, a Spread or an At, got {window!r}{hint}")
    if not outputs:
        raise ValueError("a Sample needs an output, as in Sample(audio=Audio(16000))")
    checked = {name: _check_output(name, output, outputs) for name, output in outputs.items()}
    _check_sources(checked)
    _check_speed(checked)
    if isinstance(window, Window):
        _check_window(window, checked)
    elif window is not None and not any(isinstance(output, Video) for output in checked.values()):
        raise ValueError(f"{type(window).__name__} picks frames, so it needs a Video")


def path_kind(outputs: Mapping[str, AnyOutput]) -> str | None:
    readers = _readers(outputs, "path")
    return next((kind for cls, kind in _KINDS.items() if any(isinstance(output, cls) for output in readers)), None)


def is_timed(output: AnyOutput) -> bool:
    """Whether a window cuts this output."""
    return isinstance(output, Video | Audio) or (isinstance(output, Array) and output.rate is not None)


def _readers(outputs: Mapping[str, AnyOutput], source: str) -> list[AnyOutput]:
    return [output for output in outputs.values() if not isinstance(output, Text | Column) and output.source == source]


def _check_output(name: str, output: object, outputs: Mapping[str, object]) -> AnyOutput:
    if isinstance(output, AnyWindow):
        raise ValueError(f"the window is a Sample's first argument and has no keyword; got {name}={output!r}")
    if not isinstance(output, AnyOutput):
        raise ValueError(f"{name} must be an output of avfeed.outputs, such as Audio(16000); got {output!r}")
    if name in _IN_EVERY_BATCH:
        raise ValueError(f"the loader gives a batch the key {name!r} itself; choose another name for that output")
    base, _, suffix = name.rpartition("_")
    if base in outputs and suffix in ("lengths", "times"):
        raise ValueError(f"the key {name!r} is reserved for what derives from {base!r}; choose another name")
    return output


def _check_sources(outputs: Mapping[str, AnyOutput]) -> None:
    for source in {output.source for output in outputs.values() if not isinstance(output, Text | Column)}:
        readers = _readers(outputs, source)
        kinds = {kind for cls, kind in _KINDS.items() if any(isinstance(output, cls) for output in readers)}
        if len(kinds) > 1 and kinds != {"video", "audio"}:
            raise ValueError(f"one file cannot be read as {' and '.join(sorted(kinds))}; give each output its source=")
        if len({output.rate for output in readers if isinstance(output, Array)}) > 1:
            raise ValueError(f"the arrays of {source!r} cannot have two rates")


def _check_speed(outputs: Mapping[str, AnyOutput]) -> None:
    audios = {name: output for name, output in outputs.items() if isinstance(output, Audio)}
    chains = {name: output._chain for name, output in audios.items()}
    with_speed = [name for name, chain in chains.items() if chain.speed]
    others = [name for name, output in outputs.items() if is_timed(output) and not isinstance(output, Audio)]
    if with_speed and others:
        raise ValueError(f"the Speed of {with_speed[0]!r} would put it out of step with {others[0]!r}; leave Speed out")
    by_factors = {tuple(chains[name].factors): name for name, output in audios.items() if output.stream is None}
    if len(by_factors) > 1:
        warn(
            "{!r} and {!r} have different Speeds, so they will be out of step; give both the same one, or if that is "
            "meant, give one of them a stream=".format(*by_factors.values())
        )


def _check_window(window: Window, outputs: Mapping[str, AnyOutput]) -> None:
    if not any(map(is_timed, outputs.values())):
        raise ValueError("a window needs an output to cut: a Video, an Audio, or an Array with a rate")
    videos = [output for output in outputs.values() if isinstance(output, Video)]
    if not videos and (window.frames, window.fps, window.stride) != (None, None, 1):
        raise ValueError("a window's frames, fps and stride need a Video; for audio and arrays, give seconds")
    path_is_other_clock = path_kind(outputs) != "video" and any(map(is_timed, _readers(outputs, "path")))
    if window.frames is not None and window.fps is None and path_is_other_clock:
        raise ValueError("the medium in `path` is the clock and has no frames to count; give the window an fps")
    if window.start == "keyframe" and (not videos or path_is_other_clock):
        raise ValueError("start='keyframe' needs a Video as the clock, which is the medium in `path`")
    if isinstance(window.frames, tuple) and path_is_other_clock:
        raise ValueError("a list of frames needs a Video as the clock, which is the medium in `path`")
    rates = [output.sample_rate for output in outputs.values() if isinstance(output, Audio)]
    for rate in [*rates, *(output.rate for output in outputs.values() if isinstance(output, Array))]:
        if rate and window.seconds and not round(window.seconds * rate):
            raise ValueError(f"{window.seconds:g} s at {rate:g} a second holds nothing")
    for name, output in outputs.items():
        if isinstance(output, Audio) and window.seconds:
            count = round(window.seconds * output.sample_rate)
            if output._chain.gives_no_frame(np.array([count])).any():
                raise ValueError(f"a window of {count} samples is too short for one frame of {name!r}")
