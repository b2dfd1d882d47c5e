"""Makes code that uses global random generators reproducible."""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from avfeed.transforms._callables import name_of, takes_arguments, takes_tensors
from avfeed.transforms._geometry import check_rng

# Reentrant, because a seeded function may call another.
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


@dataclass(frozen=True)
class Seeded:
    """Wrap a function that uses global random generators, such as a torchvision transform, so that it is reproducible.

    Before each call, the global generators of Python, NumPy and torch (CPU only) are seeded for the sample. They are
    restored afterwards. Because they are global, each process runs one `Seeded` call at a time.

    Args:
        fn: A callable that takes one sample and returns the transformed sample. A `torch.nn.Module` or a torchvision
            transform receives a tensor. Any other callable receives a NumPy array.
    """

    fn: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if isinstance(self.fn, type):
            raise ValueError(f"Seeded takes an instance, got the class itself; write Seeded({self.fn.__name__}(...))")
        if not callable(self.fn):
            raise ValueError(f"Seeded takes a callable, got {self.fn!r}")
        if not takes_arguments(self.fn, 1):
            raise ValueError(f"Seeded calls fn(array), which {name_of(self.fn)} does not accept")

    def __call__(self, array: NDArray[Any], rng: Generator) -> Any:
        """Call `fn` with the global generators seeded from `rng`.

        Args:
            array: The sample to transform.
            rng: The generator from which the seed is drawn.

        Returns:
            The result of `fn`. A tensor is converted to a NumPy array.
        """
        seed = int(check_rng(self, rng).random() * 2**53)
        argument: Any = array
        if takes_tensors(self.fn):
            import torch

            # A copy, because torch refuses negative strides and warns of read-only arrays.
            argument = torch.from_numpy(np.array(array, order="C"))
        with _lock, _global_seed(seed):
            result = self.fn(argument)
        if "torch" in sys.modules and isinstance(result, sys.modules["torch"].Tensor):
            return result.numpy(force=True)
        return result


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        # The high half first: the other order is how Python seeds the same algorithm, and both would draw alike.
        np.random.seed([seed >> 32, seed & 0xFFFFFFFF])
        if "torch" in sys.modules:
            # `torch.manual_seed` would also seed the GPUs' generators, which belong to the model.
            generator = sys.modules["torch"].default_generator
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield
