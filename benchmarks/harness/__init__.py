"""Runs loaders side by side. To add a task, give a module in `benchmarks/workloads/` a list `WORKLOADS`:

    def plain(run):                            # returns batches: each `for` over the result is one epoch
        from benchmarks.plain.frames import Clips      # heavy imports stay inside, and are named in `imports`
        return torch_loader(Clips(run.data), run, batch_size=4, shuffle=True)

    def ours(run):
        return avfeed.Loader(run.data, Frames(), batch_size=4, workers=run.workers)

    def check(run, batch):                     # holds a batch against the values that it must have
        same("video", batch["video"], decode_plainly(run.data, batch["index"], batch["frame_indices"]))

    WORKLOADS = [
        Workload(
            name="frames",
            title="16 JPEG frames",
            corpus=lambda corpora: corpora.once("frames", write_frames),   # or `corpora.faces(256)`, `.speech(...)`
            check=check,
            contenders=[
                Contender("Plain loader", "plain", plain, imports=("benchmarks.plain.frames",)),
                Contender("avfeed", "avfeed", ours),
            ],
            targets=[Target("avfeed", "plain", 2.3), Target("avfeed", "one thread", 1.7, "wall")],
        )
    ]

`workload.py` describes every field, and `corpora.py` the shared corpora. For each workload the harness

1. builds the corpus and runs each `prepare`, once for all later runs;
2. times the first epoch of the first "avfeed" contender, with an empty cache;
3. starts each contender in a process of its own, on one core with `run.workers == 0`, notes its time to the first batch
   and its peak memory, and takes the median CPU time per item of interleaved rounds;
4. samples how often it holds the GIL, and checks two of its batches;
5. does the same in wall time, in fresh processes with `run.workers` cores, for those marked `all_cores`.

Try one with `python -m benchmarks --quick --only NAME`.
"""

from benchmarks.harness.corpora import Corpora
from benchmarks.harness.loaders import on_threads, torch_loader
from benchmarks.harness.workload import Contender, Run, Target, Workload, same

__all__ = ["Contender", "Corpora", "Run", "Target", "Workload", "on_threads", "same", "torch_loader"]
