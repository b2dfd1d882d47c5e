"""Accelerate. The loader is registered for checkpoints, and not prepared: it shards itself.

torchrun --standalone --nproc-per-node 2 train_accelerate.py speech/ runs/accelerate
"""

import task
import torch
from accelerate import Accelerator


def save(accelerator, folder):
    partial = folder.with_name("partial")
    accelerator.save_state(partial)
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        partial.rename(folder)


def main():
    args = task.parser(__doc__).parse_args()
    accelerator = Accelerator(gradient_accumulation_steps=args.accumulate, cpu=not torch.cuda.is_available())
    model = task.Model()
    model, optimizer = accelerator.prepare(model, task.optimizer(model))
    loader = task.loader(args, step_multiple=args.accumulate, device=accelerator.device)
    accelerator.register_for_checkpointing(loader)
    step = rows = 0
    if folder := task.latest(args.output.glob("step-*")):
        accelerator.load_state(folder)
        accelerator.step = loader.step  # Accelerate saves its count of batches by rank, so new ranks have none
        step = int(folder.name.removeprefix("step-"))

    while loader.epoch < args.epochs:
        for batch in loader:
            with accelerator.accumulate(model):
                loss, count = task.summed_loss(model, batch)
                accelerator.backward(loss * args.accumulate)  # `backward` divides by it
                rows += count
                if accelerator.sync_gradients:
                    task.divide_gradients(model, rows)
                    optimizer.step()
                    optimizer.zero_grad()
                    rows, step = 0, step + 1
                    if step % args.save_every == 0 or loader.epoch == args.epochs:
                        save(accelerator, args.output / f"step-{step}")

    task.evaluate(model, args, accelerator.device)


if __name__ == "__main__":
    main()
    task.finish()
