"""Adapts a loader for the Hugging Face Trainer: each batch becomes the model's arguments, for the valid rows only."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from avfeed._loader.device import Tensors
from avfeed._loader.loader import Loader

_BOOKKEEPING = ("index", "valid", "failed", "source")


class Inputs(dict[str, Any]):
    """A model's keyword arguments."""

    rows: int | None = None  # the number of valid rows. With 0, the batch is there only to keep the ranks in step
    divisor = 1.0  # scales this batch's mean loss to its share of the optimizer step's mean


class Feed:
    """Wraps a loader in what the Trainer expects of a `DataLoader`."""

    def __init__(self, loader: Loader, arguments: Collection[str], *, only_arguments: bool) -> None:
        self.loader, self.set_epoch = loader, loader.set_epoch
        self.dataset = range(loader._facts["items"])  # the Trainer asks it for its length alone
        self._arguments, self._only_arguments = arguments, only_arguments
        self._tensors = Tensors()

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Inputs]:
        return map(self._inputs, self.loader)

    def _wanted(self, name: str) -> bool:
        return name in self._arguments or not (self._only_arguments or name in _BOOKKEEPING)

    def _inputs(self, batch: dict[str, Any]) -> Inputs:
        if "valid" not in batch:
            raise ValueError("the Trainer needs each batch's `valid` to leave filler out; keep it in your transform")
        batch = self._tensors(batch)
        valid = batch["valid"].tolist()
        batch["valid"] = batch["valid"].new_ones(len(valid))
        inputs = Inputs({name: value for name, value in batch.items() if self._wanted(name)})
        if not inputs:
            raise ValueError(
                f"the model takes none of the batch's keys ({', '.join(batch)}); it takes "
                f"{', '.join(self._arguments)}. Rename them in the loader's transform"
            )
        inputs.rows = sum(valid)
        if 0 < inputs.rows < len(valid):
            valid_rows = [row for row, is_valid in enumerate(valid) if is_valid]
            inputs.update(_select_rows(inputs, valid_rows, len(valid)))
        return inputs


def _select_rows(value: Any, kept: list[int], rows: int) -> Any:
    """Select the `kept` rows of every nested list or tensor of length `rows`."""
    if isinstance(value, Mapping):
        return {name: _select_rows(part, kept, rows) for name, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_select_rows(part, kept, rows) for part in value)
    if isinstance(value, list):
        return [value[at] for at in kept] if len(value) == rows else value
    return value[kept] if getattr(value, "shape", ())[:1] == (rows,) else value
