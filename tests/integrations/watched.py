"""Runs an example unchanged, with a model that records which items' gradients reach each optimizer step."""

import json
import os
import runpy
import signal
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.integrations.corpus import items
from tests.integrations.ranks import meet_in_a_file

EXAMPLES = Path(__file__).parents[2] / "examples" / "distributed"
sys.path.insert(0, str(EXAMPLES))
import task  # noqa: E402

Plain = task.Model


def flat(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])[-64:].tolist()


class Watched(Plain):
    def __init__(self, record, kill_after):
        super().__init__()
        self.register_buffer("steps", torch.tensor(0))  # saved with the weights, so it says what a checkpoint holds
        self.record, self.kill_after, self.batches = Path(record), kill_after, []
        register_optimizer_step_post_hook(self.stepped)

    def forward(self, audio, lengths, labels):
        outputs = super().forward(audio, lengths, labels)
        if outputs["logits"].requires_grad:
            if self.steps == self.kill_after:
                if dist.is_initialized():
                    dist.barrier()  # by now, every rank has finished saving
                os.kill(os.getpid(), signal.SIGKILL)
            outputs["logits"].register_hook(lambda grad: self.batches.append(items(lengths[grad.ne(0).any(1)])))
        return outputs

    def stepped(self, *_):
        if self.batches:  # torch.distributed.checkpoint takes an empty step to lay out the optimizer's state
            with (self.record / f"{os.environ['RANK']}.jsonl").open("a") as file:
                print(json.dumps({"step": int(self.steps), "batches": self.batches, "weights": flat(self)}), file=file)
            self.steps += 1
            self.batches = []


def run(example, line, record, kill_after=None):
    path = str(EXAMPLES / f"train_{example}.py")
    with mock.patch("task.Model", lambda: Watched(record, kill_after)), mock.patch("sys.argv", [path, *line]):
        runpy.run_path(path, run_name="__main__")


def by_hand(line, world_size):
    """What the examples must do, in one process: each step descends the mean loss of all ranks' valid rows."""
    args, model, steps = task.parser("").parse_args(line), Plain(), []
    optimizer = task.optimizer(model)
    options = {"world_size": world_size, "step_multiple": args.accumulate}
    loaders = [task.loader(args, rank=rank, **options) for rank in range(world_size)]
    streams = [loader.forever() for loader in loaders]
    while loaders[0].epoch < args.epochs:
        ranks = [[next(stream) for _ in range(args.accumulate)] for stream in streams]
        steps.append([[batch["index"][batch["valid"]].tolist() for batch in rank] for rank in ranks])
        losses = []
        for batch in (batch for rank in ranks for batch in rank):
            logits = model(batch["audio"], batch["lengths"], batch["labels"])["logits"]
            losses.append(torch.nn.functional.cross_entropy(logits, batch["labels"], reduction="none")[batch["valid"]])
        torch.cat(losses).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    evaluated = [task.summed_loss(model, batch) for batch in task.loader(args, shuffle=False, world_size=1)]
    return steps, flat(model), (sum(loss for loss, _ in evaluated) / sum(rows for _, rows in evaluated)).item()


if __name__ == "__main__":  # under torchrun
    meet_in_a_file(Path(sys.argv[2], "store"))
    run(sys.argv[1], sys.argv[3:], sys.argv[2])
