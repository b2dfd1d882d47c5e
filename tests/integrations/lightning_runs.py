"""Lightning runs that `test_lightning.py` makes in another process."""

import warnings

import lightning
import torch

import avfeed
from avfeed.integrations.lightning import ResumeLoader
from tests.integrations.replay import EPOCHS, numbers, rest


class Module(lightning.LightningModule):
    def __init__(self, loader):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.register_buffer("trained", torch.tensor(0))  # batches whose gradients are in the weight
        self.loader, self.pending, self.batches, self.validated = loader, [], [], []

    def train_dataloader(self):
        return self.loader

    def val_dataloader(self):
        return numbers(1, 2, shuffle=False)

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # as for a schedule; it sets the data up before the resume
        return torch.optim.SGD(self.parameters())

    def training_step(self, batch):
        self.pending.append((self.current_epoch, batch["index"].tolist()))
        return self.weight * 1

    def on_before_optimizer_step(self, optimizer):
        self.trained += len(self.pending)
        self.batches, self.pending = self.batches + self.pending, []

    def validation_step(self, batch):
        self.validated.append(self.current_epoch)


class SaveAlways(lightning.pytorch.callbacks.Checkpoint):
    def __init__(self):
        self.saved = {}

    def save(self, trainer, module, moment):
        path = f"{moment}-{trainer.current_epoch}-{trainer.fit_loop.total_batch_idx}.ckpt"
        trainer.save_checkpoint(path)
        self.saved[path] = int(module.trained)

    def on_train_batch_end(self, trainer, module, *_):
        self.save(trainer, module, "batch")

    def on_validation_end(self, trainer, module):
        self.save(trainer, module, "validation")

    def on_train_epoch_end(self, trainer, module):
        self.save(trainer, module, "epoch")


def fit(loader, path=None, callbacks=None, **options):
    warnings.simplefilter("ignore")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    callbacks = [ResumeLoader(), *(callbacks or [])] if not isinstance(callbacks, tuple) else list(callbacks)
    saving = any(isinstance(callback, SaveAlways) for callback in callbacks)
    options = {"max_epochs": EPOCHS, "accumulate_grad_batches": 2, "enable_checkpointing": saving} | options
    lightning.Trainer(callbacks=callbacks, **quiet, **options).fit(module := Module(loader), ckpt_path=path)
    return module


def resumed_from_everywhere(first, then):
    """For each checkpoint and world size: what was trained, what should have been, and the validated epochs."""
    fit(numbers(3), callbacks=[saver := SaveAlways()], **first)
    found = {}
    for path, trained in saver.saved.items():
        for world_size in 2, 3, 7:
            module = fit(numbers(world_size), path, **then)
            found[path, world_size] = module.batches, rest(numbers(3), trained, numbers(world_size)), module.validated
    return found


def resumed_under_a_limit():
    whole = fit(numbers(1), callbacks=[saver := SaveAlways()], limit_train_batches=4).batches
    saved = saver.saved.items()
    return [(fit(numbers(1), path, limit_train_batches=4).batches, whole[trained:]) for path, trained in saved]


def resumed_with_changes():
    def mixed(batch_size):
        return avfeed.Loader(avfeed.mix({"a": range(9)}, {"a": 1}, batches_per_epoch=6), batch_size=batch_size)

    def outcome(loader, path=None, **options):
        try:
            return fit(loader, path, **options).batches
        except (avfeed.StateError, TypeError) as error:
            return str(error)

    path = "batch-0-1.ckpt"
    fit(numbers(3), callbacks=(SaveAlways(),))
    found = {"saved without": outcome(numbers(2), path), "expected": rest(numbers(3), 2, numbers(2))}
    fit(numbers(3), callbacks=[SaveAlways()])
    found["seed"] = outcome(numbers(3, seed=1), path)
    found["seed, not strict"] = outcome(numbers(3, seed=1), path, callbacks=(ResumeLoader(strict=False),))
    found["multiple"] = outcome(numbers(7, step_multiple=8), path, accumulate_grad_batches=8)
    found["expected multiple"] = rest(numbers(3), 2, numbers(7, step_multiple=8))
    found["two loaders"] = outcome([numbers(1), numbers(1)])
    fit(mixed(2), callbacks=[SaveAlways()])
    return found | {"mix": outcome(mixed(3), path)}
