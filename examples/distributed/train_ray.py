"""The loop of train_ddp.py on Ray Train. Every node must see the source and the output folder.

python train_ray.py /data/speech /data/runs/ray --address auto --workers 2
"""

import tempfile
from pathlib import Path

import ray
import ray.train
import task
import train_ddp
from ray.train import Checkpoint, CheckpointConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device
from torch.nn.parallel import DistributedDataParallel


def work(config):
    args, context, device = config["args"], ray.train.get_context(), get_device()
    model = DistributedDataParallel(task.Model().to(device))
    optimizer = task.optimizer(model)
    ranks = {"rank": context.get_world_rank(), "world_size": context.get_world_size()}
    loader = task.loader(args, step_multiple=args.accumulate, device=device, **ranks)  # no `prepare_data_loader`
    parts, step = {"model": model, "optimizer": optimizer, "loader": loader}, 0
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            step = train_ddp.load(parts, Path(folder, "last.pt"))

    def save(step):
        with tempfile.TemporaryDirectory() as folder:
            train_ddp.save(parts, Path(folder, "last.pt"), step)
            checkpoint = Checkpoint.from_directory(folder) if ranks["rank"] == 0 else None
            ray.train.report({"step": step}, checkpoint)  # all ranks must call this, and do so equally often

    train_ddp.train(model, optimizer, loader, args, step, save)
    task.evaluate(model, args, device)


def main():
    parser = task.parser(__doc__)
    parser.add_argument("--address", required=True, help="of a running Ray cluster")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpu", action="store_true", help="give each worker a GPU")
    args = parser.parse_args()
    if Path(args.source).exists():
        args.source = Path(args.source).absolute()  # workers start in another folder
    ray.init(args.address, ignore_reinit_error=True)
    for module in task, train_ddp:
        ray.cloudpickle.register_pickle_by_value(module)  # other nodes lack these files
    output = args.output.absolute()
    TorchTrainer(
        work,
        train_loop_config={"args": args},
        scaling_config=ScalingConfig(num_workers=args.workers, use_gpu=args.gpu),
        run_config=RunConfig(output.name, str(output.parent), checkpoint_config=CheckpointConfig(num_to_keep=2)),
    ).fit()


if __name__ == "__main__":
    main()
