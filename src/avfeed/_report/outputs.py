"""Helpers that inspect a recipe's declared outputs, so that no report depends on a concrete recipe."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from avfeed._fill.arrays import ArrayOutput
from avfeed._fill.binding import DeclaredRecipe, bind
from avfeed._fill.columns import TextOutput
from avfeed._fill.frames import SteppedFrameOutput
from avfeed._fill.lipsync_mel import LipSyncMelOutput
from avfeed._fill.output import Output
from avfeed._fill.soundtrack import SoundtrackOutput
from avfeed._fill.waves.outputs import SpanOutput, WaveOutput
from avfeed._ops import lipsync_mel


def declared_outputs(recipe: object) -> Sequence[Output] | None:
    """A recipe's outputs before it has seen a source. None for a function, a dataset or a plain `Recipe`."""
    return bind(recipe, []).outputs if isinstance(recipe, DeclaredRecipe) else None


def default_options(recipe: object) -> dict[str, Any]:
    """The options of a loader that a report builds, unless the user gives others."""
    needs_torch = any(output.needs_torch for output in declared_outputs(recipe) or ())
    return {"rank": 0, "world_size": 1, "output": "torch" if needs_torch else "numpy"}


def sample_rate_of(output: Output) -> int | None:
    """The rate at which an output reads audio. None if it reads none."""
    match output:
        case WaveOutput():
            return output.reader.sample_rate
        case SoundtrackOutput():
            return output.sample_rate
        case LipSyncMelOutput():
            return lipsync_mel.SAMPLE_RATE
    return None


def is_optional(output: Output) -> bool:
    """Whether a row may lack the output's medium."""
    match output:
        case SteppedFrameOutput() | SoundtrackOutput() | SpanOutput() | ArrayOutput():
            return output.stacker.optional
        case TextOutput():
            return output.optional
    return False


def stated_rate(recipe: object, attribute: str) -> float | None:
    """Read the optional `sample_rate` or `fps` attribute of a plain `Recipe`, which declares no outputs."""
    value = None if isinstance(recipe, DeclaredRecipe) else getattr(recipe, attribute, None)
    return float(value) if isinstance(value, Real) and 0 < float(value) < 1e6 else None


def ragged_text(rows: Sequence[Any], dtype: object) -> str:
    """Describe a ragged batch, such as "list of 12 float32 [400 to 1200, 80]"."""
    spans = [(min(sides), max(sides)) for sides in zip(*(row.shape for row in rows), strict=False)]
    shape = ", ".join(str(low) if low == high else f"{low} to {high}" for low, high in spans)
    return f"list of {len(rows):,} {dtype} [{shape}]"
