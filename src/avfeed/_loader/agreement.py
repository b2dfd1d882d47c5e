"""Ranks exchange their plans and CPU affinities through the process group's key-value store.

A collective would hang if only some ranks reached it. Instead, each rank publishes its plan when its loader is built,
and compares plans before its first batch. The wait has a timeout, and a rank that arrives later still sees a mismatch.
"""

import json
import os
import socket
import time
import uuid
from collections.abc import Mapping
from itertools import count
from typing import Any

from avfeed._base.cores import affinity
from avfeed._base.errors import StateError, warn
from avfeed._loader.ranks import Rank, process_group
from avfeed._loader.state import differences

_WAIT_SECONDS = 60.0
_NONCE = uuid.uuid4().hex
_loaders = count()
_joined: set[int] = set()  # process ids
_inherited: Any = None  # in a forked child, the parent's process group, whose connection it must not use


def _note_fork() -> None:
    global _inherited
    group = process_group()
    _inherited = group and group.group.WORLD


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def _own_group() -> Any:
    group = process_group()
    return None if group is None or group.group.WORLD is _inherited else group


class Agreement:
    """Validates that a loader has the same plan on all ranks.

    Only a loader that spans the whole process group is checked. Subgroups may have their own data, and we cannot know
    which ranks form one.
    """

    def __init__(self, facts: Mapping[str, Any], rank: Rank) -> None:
        self._mine = json.dumps({"rank": rank.rank, "plan": facts})
        self._world_size = rank.world_size
        self._number: int | None = None  # among this process's loaders that are compared
        self._key: str | None = None
        self._publish()

    def _publish(self) -> Any:
        """Publish the plan, unless that is done for the current round. Returns the store if plans are compared."""
        group = _own_group()
        if group is None or self._world_size == 1:
            return None
        store, round_key = _join_round(group)
        if group.get_world_size() != self._world_size:
            return None
        if self._number is None:
            self._number = next(_loaders)
        if self._key != (key := f"{round_key}loader/{self._number}/"):
            self._key = key
            first = store.compare_set(key + "first", "", self._mine)
            if json.loads(first)["plan"] != json.loads(self._mine)["plan"]:
                store.set(key + "other", self._mine)
            store.add(key + "count", 1)
        return store

    def check(self) -> None:
        """Wait for the other ranks' plans, and raise `StateError` if one differs."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            if (store := self._publish()) is None:
                return
            published = store.add(f"{self._key}count", 0)
            if published >= self._world_size or time.monotonic() >= deadline:
                break
            time.sleep(0.05 + self._world_size * 1e-3)  # one server answers every rank
        if store.check([f"{self._key}other"]):
            first, other = (json.loads(store.get(f"{self._key}{name}")) for name in ("first", "other"))
            raise StateError(
                f"rank {first['rank']} (there) and rank {other['rank']} (here) have different plans: "
                f"{differences(first['plan'], other['plan'])}. Give every rank the same data, seed and batching, "
                "and build loaders in the same order; a loader for one rank alone takes world_size=1"
            )
        if published < self._world_size:
            warn(
                f"after {_WAIT_SECONDS:g} s only {published} of {self._world_size} ranks have built this loader, so it "
                "starts without comparing the others' plans; a loader for one rank alone takes world_size=1"
            )


def local_affinities() -> list[set[int]]:
    """The affinity mask of each rank on this machine that has built a loader so far."""
    group = _own_group()
    if group is None or os.getpid() not in _joined:
        return []
    try:
        store, round_key = _join_round(group)
        host = _host_key(round_key)
        keys = [f"{host}{slot + 1}" for slot in range(store.add(host + "count", 0))]
        return [set(json.loads(store.get(key))) for key in keys if store.check([key])]
    except RuntimeError:  # The rank that served the store has finished.
        return []


def _join_round(group: Any) -> tuple[Any, str]:
    """Register this process in the store. Returns the store, and the prefix of the keys since the last restart.

    torchrun keeps its store when it restarts the ranks, and each node counts restarts differently. So a process that
    finds another registered under its rank starts a new round.
    """
    store = group.distributed_c10d._get_default_store()
    current = f"avfeed/{group.get_world_size()}/round"
    me = f"{_NONCE}-{os.getpid()}"
    _joined.add(os.getpid())
    number = int(store.compare_set(current, "", "0"))
    while True:
        round_key = f"{current}/{number}/"
        mine = f"{round_key}rank/{group.get_rank()}"
        if not store.check([mine]):
            store.set(mine, me)
            host = _host_key(round_key)
            store.set(f"{host}{store.add(host + 'count', 1)}", json.dumps(sorted(affinity())))
        elif store.get(mine).decode() != me:
            number = int(store.compare_set(current, str(number), str(number + 1)))
            continue
        return store, round_key


def _host_key(round_key: str) -> str:
    return f"{round_key}host/{socket.gethostname()}/"
