"""A Lightning callback that resumes training from the loader's position, on any number of ranks.

Lightning ends an epoch when its own batch counter reaches `len(loader)`. That saved counter is wrong once the number of
ranks changes. Lightning also does not restore the loader's state if the data was set up early, which reading
`estimated_stepping_batches` causes. So this callback restores the loader itself, and sets Lightning's counters from the
loader's position.
"""

from typing import Any

from avfeed._base.errors import StateError
from avfeed._loader.loader import Loader
from avfeed.integrations._framework import framework, require_version

__all__ = ["ResumeLoader"]

_lightning = framework("lightning.pytorch", "lightning")
_loops = framework("lightning.pytorch.loops", "lightning")
require_version(
    "lightning",
    _lightning.__version__,
    (2, 5),
    internals={
        getattr(_loops, "_FitLoop", None): ["update_restart_stage", "on_iteration_done"],
        getattr(_loops, "_TrainingEpochLoop", None): ["restarted_on_train_batch_end", "on_iteration_done"],
    },
    tested="2.6",
)
_KEY = "avfeed"


class ResumeLoader(_lightning.Callback):  # type: ignore[misc,name-defined]
    """A callback that makes `trainer.fit(ckpt_path=...)` resume at the first batch that the model has not trained on.

    The number of ranks may differ from the saved run's. `train_dataloader()` must return a single `avfeed.Loader`.

    Args:
        strict: What to do if the data, seed or batching options have changed. True raises `StateError`. False starts at
            the next epoch boundary instead.
    """

    def __init__(self, *, strict: bool = True) -> None:
        self._strict = strict
        self._loaded: dict[str, Any] | None = None
        # The position at the last optimizer step. A checkpoint holds no gradients, so later batches are still to do.
        self._trained: dict[str, Any] | None = None
        self._global_step = 0

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Add the loader's position at the last optimizer step to the checkpoint."""
        checkpoint[_KEY] = self._loaded or self._trained

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Read the saved position, which is applied when training starts."""
        if trainer.state.fn != "fit" or "loops" not in checkpoint:
            return
        fit = checkpoint["loops"]["fit_loop"]
        saved_by_lightning = fit["state_dict"].pop("combined_loader", [None])[0]
        self._loaded = state = checkpoint.get(_KEY) or saved_by_lightning
        if state is not None and "epoch" in state:
            # Lightning counts an epoch that was stopped early as over, and would not start at all if it was the last.
            fit["epoch_progress"] = {name: _epoch_progress(state["epoch"], begun=True) for name in ("total", "current")}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Restore the loader's position, and set Lightning's batch and epoch counters to match."""
        loader = _loader(trainer)
        if self._loaded is not None:
            steps = len(loader)
            loader.load_state_dict(self._loaded, strict=self._strict)
            if len(loader) != steps:
                raise StateError(
                    f"with another batch_size this mix has {len(loader)} steps an epoch, but Lightning has already "
                    f"counted on {steps}; resume with the batch_size of the checkpoint"
                )
            self._loaded = None
            _set_counters(trainer, loader)
        self._trained, self._global_step = loader.state_dict(), trainer.global_step

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Record the loader's position if the optimizer has just stepped."""
        self._record_position(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Record the loader's position at the end of the epoch."""
        self._record_position(trainer)

    def _record_position(self, trainer: Any) -> None:
        loader = _loader(trainer)
        if trainer.is_last_batch:  # which comes before the loader's last under `limit_train_batches`
            loader.set_epoch(trainer.current_epoch + 1)
        if trainer.is_last_batch or trainer.global_step != self._global_step:
            self._trained, self._global_step = loader.state_dict(), trainer.global_step


def _loader(trainer: Any) -> Loader:
    loader = trainer.train_dataloader
    if not isinstance(loader, Loader):
        raise TypeError(
            f"ResumeLoader needs train_dataloader() to return one avfeed.Loader, got {type(loader).__name__}; "
            "avfeed.mix joins several sources"
        )
    return loader


def _epoch_progress(completed: int, *, begun: bool) -> dict[str, int]:
    return {"ready": completed + begun, "started": completed + begun, "processed": completed, "completed": completed}


def _set_counters(trainer: Any, loader: Loader) -> None:
    """Make Lightning reach the end of the epoch when the loader does."""
    fit, batches = trainer.fit_loop, trainer.fit_loop.epoch_loop
    done = len(loader) - loader.steps_left
    if done >= trainer.num_training_batches:
        loader.set_epoch(loader.epoch + 1)
        done = 0
    epochs = _epoch_progress(loader.epoch, begun=bool(done))
    fit.epoch_progress.load_state_dict({"total": epochs, "current": epochs})
    # After a checkpoint from the end of a batch, Lightning adds that batch itself, and then sets its other counts.
    one_to_add = batches.restarted_on_train_batch_end
    batches.batch_progress.current.completed = done - one_to_add
    batches.batch_progress.is_last_batch = False
    if done:
        fit.update_restart_stage()
    else:
        fit.on_iteration_done()  # forgets that this is a restart, so the epoch begins like any other
        if not one_to_add:
            batches.on_iteration_done()
