"""The loop of train_ddp.py, saved with torch.distributed.checkpoint.

torchrun --standalone --nproc-per-node 2 train_dcp.py speech/ runs/dcp
"""

import task
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel
from train_ddp import start, train


def main():
    args, device = task.parser(__doc__).parse_args(), start()
    model = DistributedDataParallel(task.Model().to(device))
    optimizer = task.optimizer(model)
    loader = task.loader(args, step_multiple=args.accumulate, device=device)

    def state(step):
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "loader": loader, "step": step}  # the loader is `Stateful`

    step = 0
    # A checkpoint is complete once its metadata file exists.
    if folder := task.latest(path.parent for path in args.output.glob("step-*/.metadata")):
        saved = state(step)
        dcp.load(saved, checkpoint_id=folder)
        set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
        step = saved["step"]

    def save(step):
        dcp.save(state(step), checkpoint_id=args.output / f"step-{step}")

    train(model, optimizer, loader, args, step, save)
    task.evaluate(model, args, device)


if __name__ == "__main__":
    main()
    task.finish()
