"""Finding this process's rank and world size."""

import os
import sys
from dataclasses import dataclass
from typing import Any

from avfeed._base.errors import StateError, warn
from avfeed._plan.batching import check_rank

# Rank and world size, as torchrun, Open MPI and Slurm's srun give them.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


@dataclass(frozen=True)
class Rank:
    """A loader's place among the data-parallel ranks."""

    rank: int
    world_size: int
    defaulted: bool = False  # the user gave neither number
    variables: str = ""  # the environment variables that gave them

    def validate(self) -> None:
        """At the first batch, check a default rank and world size against the process group."""
        group = process_group()
        if self.defaulted and group and group.get_world_size() != self.world_size:
            raise StateError(
                f"this loader was built for {self.world_size} rank(s), before the process group of "
                f"{group.get_world_size()} existed; build it afterwards, or pass rank= and world_size="
            )
        if self.defaulted and not group and self.variables and self.world_size > 1:
            warn(
                f"this loader reads 1/{self.world_size} of the data, as rank {self.rank} of {self.world_size}, because "
                f"of {self.variables}, but there is no process group. If this process works alone, pass world_size=1; "
                "if the other ranks exist, pass rank= and world_size="
            )


def process_group() -> Any:
    """torch.distributed, if a process group exists. It never imports torch."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def launcher_number(name: str) -> int | None:
    """The whole number in an environment variable, if it holds one."""
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def find_rank(rank: int | None, world_size: int | None) -> Rank:
    """Fill in a missing rank or world size from the process group, or else from the launcher's variables."""
    if rank is not None and world_size is not None:
        return Rank(*check_rank(rank, world_size))
    if world_size == 1:
        return Rank(0, 1)
    found_rank, found_size, variables = _found()
    if world_size not in (None, found_size):
        raise ValueError(f"world_size={world_size} needs rank= too, since the launcher's world size is {found_size}")
    defaulted = rank is None and world_size is None
    return Rank(*check_rank(found_rank if rank is None else rank, found_size), defaulted, variables)


def _found() -> tuple[int, int, str]:
    if group := process_group():
        return group.get_rank(), group.get_world_size(), ""
    for rank_variable, size_variable in _LAUNCHERS:
        rank, size = launcher_number(rank_variable), launcher_number(size_variable)
        if rank is not None and size is not None:
            return rank, size, f"{rank_variable} and {size_variable}"
    return 0, 1, ""
