"""Runs a function on several real ranks, forked from one process that has imported the frameworks."""

import faulthandler
import gc
import multiprocessing
import os
import pickle
import pkgutil
import signal
import sys
import tempfile
import time
from pathlib import Path

_IMPORTED_ONCE = [
    "pytest",
    "torch._dynamo",
    "torch.distributed.checkpoint.state_dict",
    "omegaconf",
    "avfeed.recipes._waveform",
    "avfeed._media.audio.files",
    "avfeed.integrations.lightning",
    "avfeed.integrations.transformers",
    "transformers.trainer_seq2seq",
]
_SECONDS = 120


def meet_in_a_file(path):
    """Make `init_process_group` use a file: torch's own store would listen on every interface."""
    import torch.distributed as dist

    init = dist.init_process_group

    def init_on_file(backend=None, **options):
        place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        init(backend, **options | place | {"init_method": f"file://{path}"})

    dist.init_process_group = init_on_file
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"


def _rank(rank, world_size, folder, environment, function, arguments):
    gc.freeze()  # or a full collection would copy all the memory that the ranks share
    output = os.open(folder / f"{rank}.log", os.O_WRONLY | os.O_CREAT)
    for stream in 1, 2:
        os.dup2(output, stream)
    faulthandler.dump_traceback_later(_SECONDS - 5, file=output)
    os.chdir(folder)
    os.environ.update(environment, MASTER_ADDR="127.0.0.1", MASTER_PORT="1", TORCHELASTIC_RUN_ID="test")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0", CUDA_VISIBLE_DEVICES="")
    os.environ.update(WORLD_SIZE=str(world_size), LOCAL_WORLD_SIZE=str(world_size))
    meet_in_a_file(folder / "store")
    (folder / f"{rank}.result").write_bytes(pickle.dumps(pkgutil.resolve_name(function)(*arguments)))


def launch(world_size, function, *arguments, killed=False):
    """Call `module:function` of this package on each rank. Return the ranks' results, and what the first printed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTED_ONCE)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shared = world_size, folder, dict(os.environ), f"{__package__}.{function}", arguments
        ranks = [context.Process(target=_rank, args=(rank, *shared)) for rank in range(world_size)]
        try:
            for rank in ranks:
                rank.start()
            deadline = time.monotonic() + _SECONDS
            for rank in ranks:
                rank.join(max(deadline - time.monotonic(), 0))
            endings = [rank.exitcode for rank in ranks]
        finally:
            for rank in filter(context.Process.is_alive, ranks):
                rank.kill()
        logs = [(folder / f"{rank}.log").read_text() for rank in range(world_size)]
        # Once one rank is killed, another may lose its connection before its own signal comes.
        as_planned = -signal.SIGKILL in endings and None not in endings if killed else endings == [0] * world_size
        assert as_planned, f"the ranks ended with {endings}:\n" + "\n".join(log[-4000:] for log in logs)
        return [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.result"))], logs[0]
