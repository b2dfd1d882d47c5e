"""A Hugging Face Trainer that accepts avfeed loaders.

The stock Trainer shards its data again, does not save a loader's state, and derives its position from its step count.
It also computes its speed from its own batch size, and assumes equal batch sizes when it gathers results. This subclass
replaces each of these behaviors for loaders only. Other datasets work as usual.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from avfeed._base.errors import StateError
from avfeed._loader.loader import Loader
from avfeed.integrations._framework import framework, require_version
from avfeed.integrations._trainer_feed import Feed, Inputs

__all__ = ["Trainer"]

_PACKAGES = "transformers", "accelerate", "torch"
_torch = framework("torch", *_PACKAGES)
_accelerate = framework("accelerate.utils", *_PACKAGES)
_stock = framework("transformers.trainer", *_PACKAGES)

_STATE_FILE = "avfeed_loader.json"
_IGNORED = -100  # the label that the Trainer does not count


class Trainer(_stock.Trainer):  # type: ignore[misc,name-defined]
    """A `transformers.Trainer` whose `train_dataset` and `eval_dataset` may each be an `avfeed.Loader`.

    It takes the same arguments as the stock Trainer. Rows that are not `valid` are excluded from the loss and the
    metrics, and a checkpoint can be resumed on any number of ranks. For generation, inherit from both classes: `class
    Mine(Trainer, transformers.Seq2SeqTrainer)`.
    """

    _resumed_at: int | None = None  # the global step of the checkpoint that the loader's position came from
    _before_step: tuple[int, dict[str, Any]] | None = None  # a global step, and the position before its batches
    _tally: "_Tally | None" = None
    _rows_trained = 0  # the valid rows of all ranks, in this call of `train`

    def _feed(self, data: Any) -> Feed | None:
        if not isinstance(data, Loader):
            return None
        self._set_signature_columns_if_needed()
        return Feed(data, self._signature_columns, only_arguments=self.args.remove_unused_columns)

    def get_train_dataloader(self) -> Any:
        """Return the training batches. An avfeed loader is not sharded or collated again."""
        return self._feed(self.train_dataset) or super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """Return the evaluation batches. An avfeed loader is not sharded or collated again."""
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        return self._feed(data) or super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """Return the batches for `predict`. An avfeed loader is not sharded or collated again."""
        return self._feed(test_dataset) or super().get_test_dataloader(test_dataset)

    # Saving and resuming

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if isinstance(self.train_dataset, Loader) and self.args.should_save:
            state = self.train_dataset.state_dict()
            if self._before_step and self._before_step[0] == self.state.global_step:
                state = self._before_step[1]  # a save in the middle of a step, as on SIGTERM
            folder = Path(self._get_output_dir(trial), f"{_stock.PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _STATE_FILE).write_text(json.dumps(state))
        super()._save_checkpoint(model, trial)

    def _inner_training_loop(self, *args: Any, resume_from_checkpoint: str | None = None, **kwargs: Any) -> Any:
        self._resumed_at = self._before_step = None
        self._rows_trained = 0
        if isinstance(self.train_dataset, Loader) and resume_from_checkpoint and not self.args.ignore_data_skip:
            folder = Path(resume_from_checkpoint)
            try:
                self.train_dataset.load_state_dict(json.loads((folder / _STATE_FILE).read_text()))
            except (FileNotFoundError, ValueError, StateError) as error:
                cause = str(error).partition(". To go on anyway")[0]
                raise StateError(
                    f"{folder}: cannot resume the loader: {cause}. To go on anyway, from the start of an epoch, "
                    "set ignore_data_skip=True in the TrainingArguments"
                ) from error
            self._resumed_at = json.loads((folder / _stock.TRAINER_STATE_NAME).read_text())["global_step"]
        return super()._inner_training_loop(*args, resume_from_checkpoint=resume_from_checkpoint, **kwargs)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        """Compute the numbers of epochs and steps, allowing for a resume on a different number of ranks."""
        epochs, per_epoch, *others, max_steps = super().set_initial_training_values(args, dataloader)
        if self._resumed_at is not None:
            loader = self.train_dataset
            epoch_ends = self._resumed_at + math.ceil(loader.steps_left / args.gradient_accumulation_steps)
            # The steps so far, less those that the same data would have taken on these ranks.
            surplus = epoch_ends - (loader.epoch + 1) * per_epoch
            if args.max_steps > 0:
                epochs = math.ceil((max_steps - surplus) / per_epoch)
            else:
                max_steps += surplus
        return epochs, per_epoch, *others, max_steps

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        from_step_count = super()._init_training_state(*args, **kwargs)
        if self._resumed_at is None:
            return from_step_count
        # Whole groups: the Trainer steps the optimizer wherever its count of batches divides by the group's size.
        group = self.args.gradient_accumulation_steps
        return self.train_dataset.epoch, math.ceil(self.train_dataset.step / group) * group

    def _run_epoch(self, **run: Any) -> Any:
        if self._resumed_at is not None and run["epoch"] == run["epochs_trained"]:
            run["steps_in_epoch"] = steps = run["steps_trained_in_current_epoch"] + self.train_dataset.steps_left
            run["num_update_steps_per_epoch"] = math.ceil(steps / self.args.gradient_accumulation_steps)
        return super()._run_epoch(**run)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Return the data to resume with. An avfeed loader is already in position, so no batches are skipped."""
        return dataloader if isinstance(dataloader, Feed) else super().get_resumed_dataloader(dataloader, num_batches)

    # Weighting the loss

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> Any:
        """Fetch the batches of one optimizer step, and weight each by its number of valid rows."""
        if not isinstance(self.train_dataset, Loader):
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        self._before_step = self.state.global_step, self.train_dataset.state_dict()
        batches, labels = super().get_batch_samples(epoch_iterator, num_batches, device)
        mine = [self.train_dataset._schedule.rank, sum(batch.rows for batch in batches)]
        shards, rows = self.accelerator.gather(_torch.tensor([mine], device=device)).T.tolist()
        # Model-parallel peers hold the same rows.
        self._rows_trained += sum(dict(zip(shards, rows, strict=True)).values())
        for batch in batches:
            batch.divisor = sum(rows) / len(rows) / batch.rows if batch.rows else 1.0
        return batches, labels

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        if not any(isinstance(batch, Inputs) for batch in batch_samples):
            return super()._get_num_items_in_batch(batch_samples, device)
        counted = [_without_labels(batch) if batch.rows == 0 else batch for batch in batch_samples]
        labels = super()._get_num_items_in_batch(counted, device)
        return None if labels is None else _torch.where(labels > 0, labels, 1)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        """Run the forward and backward pass. A batch with no valid row has its loss multiplied by zero."""
        if not isinstance(inputs, Inputs) or inputs.rows is None:
            return super().training_step(model, inputs, num_items_in_batch)
        # The Trainer divides by this, unless the model has divided by the step's number of labels.
        with _override(self, "current_gradient_accumulation_steps", inputs.divisor):
            if inputs.rows:
                return super().training_step(model, inputs, num_items_in_batch)
            # The backward pass must run, for the other ranks. Set on the instance, to cover a subclass's own loss.
            loss = self.compute_loss
            with _override(self, "compute_loss", lambda *args, **kwargs: loss(*args, **kwargs) * 0):
                return super().training_step(model, inputs, num_items_in_batch)

    # Reporting speed

    def _finalize_training(self, trial: Any, num_train_samples: float, start_time: float) -> Any:
        if isinstance(self.train_dataset, Loader):
            # The Trainer takes this for the whole schedule's, and scales it to the steps of this call.
            steps = self.state.global_step - self._initial_global_step
            num_train_samples = self._rows_trained * max(self.state.max_steps, 1) / max(steps, 1)
        return super()._finalize_training(trial, num_train_samples, start_time)

    # Evaluation

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Run an evaluation in which each valid row counts once, whatever the batch sizes of the ranks."""
        arguments = dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, Feed):
            return super().evaluation_loop(*arguments)
        if self.args.batch_eval_metrics or "loss" in self.args.include_for_metrics:
            raise ValueError(
                'evaluating on a loader supports neither batch_eval_metrics nor "loss" in include_for_metrics; '
                "reduce each batch with preprocess_logits_for_metrics instead"
            )
        tally = _Tally(self.accelerator, dataloader.loader._schedule.rank)
        with (
            _override(self, "_tally", tally),
            _override(self, "gather_function", tally.gather),
            _override(self.args, "average_tokens_across_devices", False),  # each loss is a mean over its own batch
        ):
            output = super().evaluation_loop(*arguments)
        if tally.weight:
            output.metrics[f"{metric_key_prefix}_loss"] = tally.loss / tally.weight
        return output._replace(
            num_samples=tally.items, metrics=_Metrics(output.metrics, metric_key_prefix, tally.steps)
        )

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Evaluate one batch, and add its loss to the weighted total."""
        if self._tally is None:
            return super().prediction_step(model, inputs, *args, **kwargs)
        rows, labels = inputs.rows, super()._get_num_items_in_batch([inputs], self.args.device)
        loss, *outputs = super().prediction_step(model, inputs, *args, **kwargs)
        self._tally.add(rows, loss, rows if labels is None else labels.sum().item())
        return None, *outputs


# An override that the stock Trainer no longer calls would be silently ignored.
_OVERRIDDEN = [name for name, value in vars(Trainer).items() if callable(value) and name != "_feed"]
require_version(
    "transformers",
    _stock.__version__,
    (5, 0),
    internals={
        _stock.Trainer: [*_OVERRIDDEN, "_set_signature_columns_if_needed", "_get_output_dir", "compute_loss"],
        _stock: ["PREFIX_CHECKPOINT_DIR", "TRAINER_STATE_NAME"],
    },
    tested="5.27",
)


class _Tally:
    """Sums an evaluation's loss over the ranks, and gathers their rows, however many each has."""

    def __init__(self, accelerator: Any, shard: int) -> None:
        self._accelerator = accelerator
        shards = _accelerate.gather_object([shard])
        self._contributes = shards.index(shard) == accelerator.process_index  # model-parallel peers hold the same rows
        self._rows: list[int] = []  # of each rank's latest batch
        self.steps, self.items, self.loss, self.weight = 0, 0, 0.0, 0.0

    def add(self, rows: int, loss: Any, weight: float) -> None:
        rows *= self._contributes
        mine = (rows, loss.item() * weight, weight) if rows and weight and loss is not None else (rows, 0.0, 0.0)
        rows_of_each, losses, weights = zip(*_accelerate.gather_object([mine]), strict=True)
        self._rows = list(rows_of_each)
        self.steps += 1
        self.items += sum(self._rows)
        self.loss += sum(losses)
        self.weight += sum(weights)

    def gather(self, nested: Any) -> Any:
        return _accelerate.recursively_apply(self._gather_rows, nested)

    def _gather_rows(self, tensor: Any) -> Any:
        if not tensor.ndim:
            return self._accelerator.gather(tensor)
        parts = self._accelerator.gather(self._accelerator.pad_across_processes(tensor)).chunk(len(self._rows))
        return _torch.cat([part[:rows] for part, rows in zip(parts, self._rows, strict=True)])


class _Metrics(dict[str, float]):
    """An evaluation's metrics. The Trainer adds its rates with `update` and logs at once, so `update` corrects them."""

    def __init__(self, metrics: dict[str, float], prefix: str, steps: int) -> None:
        super().__init__(metrics)
        self._runtime_key, self._rate_key, self._steps = f"{prefix}_runtime", f"{prefix}_steps_per_second", steps

    def update(self, *args: Any, **kwargs: Any) -> None:
        super().update(*args, **kwargs)
        if self._rate_key in self and self.get(self._runtime_key):
            self[self._rate_key] = round(self._steps / self[self._runtime_key], 3)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # Saved metrics must load without avfeed.


def _without_labels(batch: Inputs) -> dict[str, Any]:
    names = [name for name in ("labels", "shift_labels") if _torch.is_tensor(batch.get(name))]
    return {**batch, **{name: _torch.full_like(batch[name], _IGNORED, dtype=_torch.int64) for name in names}}


@contextmanager
def _override(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Temporarily set an instance attribute."""
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
