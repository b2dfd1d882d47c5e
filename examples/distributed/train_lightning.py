"""Lightning. The loaders are built in its hooks, when the ranks are known.

torchrun --standalone --nproc-per-node 2 train_lightning.py speech/ runs/lightning
"""

import os

import lightning
import task
from lightning.pytorch.callbacks import ModelCheckpoint

from avfeed.integrations.lightning import ResumeLoader


class Module(lightning.LightningModule):
    def __init__(self, args):
        super().__init__()
        self.args, self.model, self.rows = args, task.Model(), 0

    def train_dataloader(self):
        return task.loader(self.args, step_multiple=self.args.accumulate)

    def val_dataloader(self):
        return task.loader(self.args, shuffle=False)

    def configure_optimizers(self):
        return task.optimizer(self.model)

    def training_step(self, batch):
        loss, count = task.summed_loss(self.model, batch)
        self.rows += count
        return loss * self.args.accumulate  # Lightning divides by it. Never None: the other ranks would wait

    def on_before_optimizer_step(self, optimizer):
        task.divide_gradients(self.model, self.rows)
        self.rows = 0

    def on_validation_start(self):
        self.trainer.val_dataloaders.set_epoch(0)  # the same random crops each time; Lightning has set its own epoch

    def validation_step(self, batch):
        loss, count = task.summed_loss(self.model, batch)
        self.log_dict({"loss": loss, "items": count.float()}, reduce_fx="sum", sync_dist=True)


def main():
    args = task.parser(__doc__).parse_args()
    saver = ModelCheckpoint(args.output, "last", every_n_train_steps=args.save_every, enable_version_counter=False)
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    trainer = lightning.Trainer(
        devices=ranks_here,
        num_nodes=int(os.environ.get("WORLD_SIZE", 1)) // ranks_here,
        max_epochs=args.epochs,
        accumulate_grad_batches=args.accumulate,
        callbacks=[ResumeLoader(), saver],
        logger=False,
    )
    module, last = Module(args), args.output / "last.ckpt"
    trainer.fit(module, ckpt_path=last if last.exists() else None)
    trainer.save_checkpoint(last)
    (totals,) = trainer.validate(module, verbose=False)
    task.report(totals["loss"] / totals["items"], totals["items"])


if __name__ == "__main__":
    main()
