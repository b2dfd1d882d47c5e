"""The Ray Train example, with ranks that meet in a file: torch's own store would listen on every interface."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import ray.train.torch

from tests.integrations import watched
from tests.integrations.ranks import meet_in_a_file


class _Backend(ray.train.torch.TorchConfig().backend_cls):
    def on_start(self, worker_group, backend_config):
        worker_group.execute(meet_in_a_file, backend_config.store)
        super().on_start(worker_group, backend_config)


@dataclass
class _Config(ray.train.torch.TorchConfig):
    store: str = ""
    backend_cls = _Backend


def run(line, record, kill_after):
    """Returns whether Ray reported a failure."""
    os.environ.update(RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.1", RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0")
    trainer = partial(ray.train.torch.TorchTrainer, torch_config=_Config(store=str(Path(record, "store"))))
    with mock.patch("ray.train.torch.TorchTrainer", trainer):
        try:
            watched.run("ray", line, record, kill_after)
        except ray.train.WorkerGroupError:
            return True
        finally:
            ray.shutdown()
    return False
