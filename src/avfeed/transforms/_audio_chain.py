"""Runs the transforms of one `Audio`. A leading `Speed` is fused with the read; the others run on many rows at once."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avfeed._base import timing
from avfeed._plan.keys import derive
from avfeed._waves.rows import NORMAL_SPEED
from avfeed.transforms._audio import AudioStep
from avfeed.transforms._chain import Chain, Step, Stepped, step_name
from avfeed.transforms._features import FeatureStep
from avfeed.transforms._waveform import Level, Speed, change_speed


class AudioChain(Chain):
    """The validated transforms of an `Audio`. `level` implements its `normalize` option, and runs first."""

    def __init__(self, steps: Sequence[object], stream: int | str | None, rate: int, level: Level | None) -> None:
        super().__init__(steps, stream, pixels=False)
        _check_order(self.rest)
        rest = [step._at_rate(rate) if isinstance(step, AudioStep) else step for step in self.rest]
        keyed = list(zip(rest, self._rest_key_parts, strict=True))
        speeds = [(step, parts) for step, parts in keyed if isinstance(step, Speed) and _is_built_in(step)]
        self.speed = speeds[0][0] if speeds else None
        self._speed_key_parts = speeds[0][1] if speeds else ()
        self.is_speed_folded = self.speed is not None and self.speed is rest[0]
        if self.is_speed_folded:
            del keyed[0]
        if level is not None:
            keyed.insert(0, (level, ()))
        self.rest = tuple(step for step, _ in keyed)
        self._rest_key_parts = [parts for _, parts in keyed]
        self._built_in = [step if isinstance(step, AudioStep) and _is_built_in(step) else None for step in self.rest]
        self.has_own_steps = None in self._built_in
        self.features = next((step for step in self._built_in if isinstance(step, FeatureStep)), None)
        if self.features is not None:
            self.padding_value = self.features._padding
            self.has_own_lengths = self.features._fixed_frames is not None

    def gives_no_frame(self, counts: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Mark the sample counts that are too short for one feature frame. None is, if a user's step may pad first."""
        if self.features is None or None in self._built_in[: self._built_in.index(self.features)]:
            return np.zeros(len(counts), bool)
        return self.features._num_frames(counts) < 1

    @property
    def factors(self) -> list[Fraction]:
        """The speed factors that a row may get."""
        return [NORMAL_SPEED] if self.speed is None else self.speed._fractions

    @property
    def speed_identity(self) -> tuple[Any, ...]:
        """A value that is equal for chains that read the same samples."""
        return self.speed, self._speed_key_parts, self.is_speed_folded

    def prepare(self) -> None:
        """Scan the noise and RIR sources, so that a problem with one is raised when the loader is created."""
        for step in self.rest:
            if isinstance(step, AudioStep):
                step._prepare()

    def speeds(self, keys: list[int]) -> list[Fraction]:
        """Draw a speed factor for each key. A key belongs to a sample or to a whole batch."""
        assert self.speed is not None
        return self.speed._choose([derive(key, *self._speed_key_parts) for key in keys])

    def _try_out(self, array: NDArray[Any]) -> NDArray[Any]:
        """Run the steps to learn the shape. Built-in steps that keep the shape are skipped, so no file is read."""
        for number, step in enumerate(self._built_in):
            keeps_shape = step is not None and step is not self.features
            array = step._checked(array) if step and keeps_shape else self._run_step(number, array, 0)
        frames = self.features and self.features._fixed_frames
        if frames and frames not in array.shape:
            raise ValueError(
                f"the lengths count the {frames} frames of Mel.whisper(pad=True), but a later step changes the shape "
                f"to {array.shape}; use pad=False with the loader's pad_to"
            )
        return array

    def apply(
        self,
        arrays: list[NDArray[Any]],
        keys: list[int],
        *,
        is_shared: bool = False,
        speeds: Sequence[Fraction] | None = None,
        window: int | None = None,
    ) -> Stepped:
        lengths = None
        for number, (step, parts) in enumerate(zip(self._built_in, self._rest_key_parts, strict=True)):
            if step is None:
                # A user's step may write into its input, and may use its result's memory again.
                given = (array.copy() if is_shared else array for array in arrays)
                arrays = [self._run_step(number, *pair).copy() for pair in zip(given, keys, strict=True)]
                is_shared = False
                continue
            with timing.step("normalize" if isinstance(step, Level) else step_name(step)):
                arrays = [step._checked(array) for array in arrays]
                if is_shared and step._in_place:
                    arrays = [array.copy() for array in arrays]
                is_shared = False
                step_keys = [derive(key, *parts) for key in keys] if step._draws else keys
                if isinstance(step, FeatureStep) and step._fixed_frames:
                    lengths = [step._num_frames(array.shape[-1]) for array in arrays]
                if isinstance(step, Speed) and speeds is not None:
                    arrays = [change_speed(*pair)[..., :window] for pair in zip(arrays, speeds, strict=True)]
                elif step._takes_features and lengths is not None:  # It is given each row without its padding.
                    step._apply([array[..., :n, :] for array, n in zip(arrays, lengths, strict=True)], step_keys)
                else:
                    arrays = step._apply(arrays, step_keys)
        return Stepped(arrays, lengths, is_copy=True)


def _is_built_in(step: AudioStep) -> bool:
    """Whether the step may run in batches. A subclass that overrides `__call__` counts as a user's step."""
    return type(step).__call__ is AudioStep.__call__


def _check_order(steps: Sequence[Step]) -> None:
    features: Step | None = None
    may_be_features = False  # after a user's step
    for number, step in enumerate(steps):
        if not (isinstance(step, AudioStep) and _is_built_in(step)):
            may_be_features = True
        elif step._takes_features:
            if features is None and not may_be_features:
                raise ValueError(f"{step_name(step)} takes features, so it must come after Fbank, Mfcc or Mel")
        elif features is not None:
            raise ValueError(f"{step_name(step)} takes a waveform, so it must come before {step_name(features)}")
        elif isinstance(step, FeatureStep):
            features = step
        elif isinstance(step, Speed) and any(isinstance(earlier, Speed) for earlier in steps[:number]):
            raise ValueError("an Audio takes one Speed; list all the factors in it")
