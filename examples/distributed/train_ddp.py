"""Plain DDP. Kill it at any moment and run it again, on any number of ranks.

torchrun --standalone --nproc-per-node 2 train_ddp.py speech/ runs/ddp
"""

import contextlib
import os

import task
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def start():
    """Join the process group, and return this rank's device."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def train(model, optimizer, loader, args, step, checkpoint):
    """Train from the loader's position to the last epoch. `step` counts optimizer steps."""
    rows = 0
    while loader.epoch < args.epochs:
        for batch in loader:
            last = loader.step % args.accumulate == 0  # `step_multiple` makes each epoch end on such a batch
            with contextlib.nullcontext() if last else model.no_sync():
                loss, count = task.summed_loss(model, batch)
                loss.backward()  # for filler too: the other ranks wait for these gradients
            rows += count
            if last:
                task.divide_gradients(model, rows)
                optimizer.step()
                optimizer.zero_grad()
                rows, step = 0, step + 1
                if step % args.save_every == 0 or loader.epoch == args.epochs:
                    checkpoint(step)


def save(parts, path, step):
    if dist.get_rank() == 0:  # the loader's state is the same on every rank
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({name: part.state_dict() for name, part in parts.items()} | {"step": step}, f"{path}.partial")
        os.replace(f"{path}.partial", path)


def load(parts, path):
    saved = torch.load(path, map_location="cpu")
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    return saved["step"]


def main():
    args, device = task.parser(__doc__).parse_args(), start()
    model = DistributedDataParallel(task.Model().to(device))
    optimizer = task.optimizer(model)
    loader = task.loader(args, step_multiple=args.accumulate, device=device)
    parts, path = {"model": model, "optimizer": optimizer, "loader": loader}, args.output / "last.pt"
    step = load(parts, path) if path.exists() else 0
    train(model, optimizer, loader, args, step, lambda step: save(parts, path, step))
    task.evaluate(model, args, device)


if __name__ == "__main__":
    main()
    task.finish()
