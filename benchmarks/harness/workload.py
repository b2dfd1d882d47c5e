"""What a workload module declares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from benchmarks.harness.corpora import Corpora

Role = Literal["plain", "peer", "avfeed", "drop-in", "pack", "limit"]
Measure = Literal["cpu", "wall", "memory", "one-core memory", "start", "size"]


@dataclass(frozen=True)
class Run:
    """What a contender is given."""

    data: Path  # what the workload's `corpus` returned; corpora made by `once` lie side by side
    folder: Path  # this contender's own lasting folder, which its `prepare` creates
    workers: int  # threads or worker processes to use; 0 means the calling thread alone


def first_length(batch: Any) -> int:
    """Count a batch's items by its first value."""
    while isinstance(batch, Mapping):
        batch = next(iter(batch.values()))
    return len(batch)


@dataclass(frozen=True)
class Contender:
    """One way to do a workload's job."""

    name: str
    role: Role  # "pack" reads a pack, so its ratios stand apart; "limit" does only a part of the job, as a bound
    open: Callable[[Run], Iterable[Any]]  # gives batches; a generator is opened again for each epoch
    _: KW_ONLY
    imports: tuple[str, ...] = ()  # loaded before any clock starts; a peer is "missing" if one cannot be
    count: Callable[[Any], int] = first_length  # the items in a batch
    check: Callable[[Run, Any], None] | None = None  # in place of the workload's, for batches of another form
    prepare: Callable[[Run], object] | None = None  # fills `run.folder`; a pack's size and time are reported
    warm: bool = False  # run an untimed epoch first, to fill caches that avfeed's first epoch leaves empty
    all_cores: bool | None = None  # also measure wall time; by default the first "plain" and the first "avfeed"

    def __post_init__(self) -> None:
        if self.role not in get_args(Role):
            raise ValueError(f"{self.name}: role must be one of {get_args(Role)}, got {self.role!r}")


@dataclass(frozen=True)
class Target:
    """`contender` should be `ratio` times as good as `against`. A drop-in must equal the plain loader in any case.

    The measure "size" is the exception: a pack may take at most `ratio` times the bytes of its "source".
    """

    contender: str
    against: str  # a contender's name; a role, for the best that has it; or "one thread", for itself in wall time
    ratio: float  # the other's cost over this one's: 2 for half the memory, 1 / 1.15 for "within 15% of"
    measure: Measure = "cpu"  # "wall" and "memory" are on all cores; "start" is the time to the first batch


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A job, and those who compete at it."""

    name: str  # for `--only`
    title: str
    corpus: Callable[[Corpora], Path]
    check: Callable[[Run, Any], None]  # raises AssertionError unless the batch holds the right values
    contenders: Sequence[Contender]
    targets: Sequence[Target] = ()
    note: str = ""  # shown under the title: what an item is, the batch size, what a figure includes
    seconds: float = 0.3  # the least length of a round; raise it where items differ much in cost
    all_cores: bool = True  # False skips wall time, for a variant that would tell nothing new
    first_epoch: bool = True  # False stops the run with an empty cache at its first batch, for a huge corpus

    def __post_init__(self) -> None:
        names = [contender.name for contender in self.contenders]
        if len(set(names)) < len(names):
            raise ValueError(f"{self.name}: two contenders share a name")
        rivals = (*names, *get_args(Role), "one thread", "source")
        for target in self.targets:
            if target.contender not in names or target.against not in rivals:
                raise ValueError(f"{self.name}: {target} names no contender")

    def first(self, role: Role) -> Contender | None:
        """The first contender in a role."""
        return next((contender for contender in self.contenders if contender.role == role), None)


def same(what: str, got: Any, want: Any, tolerance: float = 0.0) -> None:
    """Raise AssertionError unless two arrays or tensors agree in shape, and in value within `tolerance`."""
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape or got.size == 0:
        raise AssertionError(f"{what}: shape {got.shape}, expected {want.shape} and not empty")
    error = float(np.abs(np.subtract(got, want, dtype=np.result_type(got, want, np.float32))).max())
    if not error <= tolerance:
        raise AssertionError(f"{what}: off by {error:.3g}, with {tolerance:.3g} allowed")
