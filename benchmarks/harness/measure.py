"""Takes one workload through its measurements."""

import json
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness.corpora import Corpora, build_once
from benchmarks.harness.process import ContenderError, Process
from benchmarks.harness.workload import Contender, Run, Target, Workload

Figures = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    """What all workloads of a run share."""

    corpora: Corpora
    scratch: Path
    variables: Mapping[str, str]
    sampler: Path | None
    cores: int
    rounds: int
    pace: float  # scales the length of a round


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


class Match:
    """One workload's run. `figures[name]` has a contender's results, or why there are none under "absent"."""

    def __init__(self, module: str, workload: Workload, settings: Settings) -> None:
        self._module, self._workload, self._settings = module, workload, settings
        self._data = workload.corpus(settings.corpora)
        self._variables = {**settings.variables, "AVFEED_CACHE": str(settings.scratch / f"cache-{workload.name}")}
        self._figures: dict[str, Figures] = {each.name: {"role": each.role} for each in workload.contenders}

    def run(self) -> Figures:
        """Measure everything, and return it in a form that JSON can hold."""
        workload, cores = self._workload, self._settings.cores
        ours = workload.first("avfeed")
        for contender in workload.contenders:
            if contender.prepare:
                with self._reporting(contender):
                    self._prepare(contender)
        for contender in sorted(workload.contenders, key=lambda each: each is not ours):
            if contender is ours or contender.warm:
                with self._reporting(contender), closing(self._launch(contender, 0)) as process:
                    if self._loaded(contender, process):
                        figures = process.call("epoch", workload.first_epoch)
                        if contender is ours:
                            self._figures[ours.name]["empty cache"] = figures
        self._race([(contender, 0, "one core") for contender in workload.contenders])
        if workload.all_cores:
            usual = (workload.first("plain"), ours)
            chosen = [
                each for each in workload.contenders if each.all_cores or (each.all_cores is None and each in usual)
            ]
            scaled = {target.contender for target in workload.targets if target.against == "one thread"}
            self._race(
                [(each, cores, "all cores") for each in chosen]
                + [(each, 1, "one thread") for each in chosen if each is ours or each.name in scaled]
            )
        drop_ins = [each.name for each in workload.contenders if each.role == "drop-in" and workload.first("plain")]
        targets = dict.fromkeys([*workload.targets, *(Target(name, "plain", 1) for name in drop_ins)])
        return {
            "title": workload.title,
            "note": workload.note,
            "cores": cores,
            "contenders": self._figures,
            "targets": [asdict(target) for target in targets],
        }

    def _folder(self, contender: Contender) -> Path:
        slug = re.sub(r"\W+", "-", contender.name.lower())
        return self._settings.corpora.root / f"{self._workload.name}--{slug}"

    def _launch(self, contender: Contender, workers: int, with_torch: bool = False, cache: str = "") -> Process:
        process = Process({**self._variables, "AVFEED_CACHE": self._variables["AVFEED_CACHE"] + cache})
        run = Run(self._data, self._folder(contender), workers)
        process.send("load", self._module, self._workload.name, contender.name, run, with_torch)
        return process

    def _loaded(self, contender: Contender, process: Process) -> bool:
        if missing := process.receive():
            self._figures[contender.name]["absent"] = f"missing: {missing}"
        return "absent" not in self._figures[contender.name]

    @contextmanager
    def _reporting(self, contender: Contender) -> Iterator[None]:
        try:
            yield
        except ContenderError as error:
            self._figures[contender.name].setdefault("absent", f"failed: {error}")

    def _prepare(self, contender: Contender) -> None:
        folder = self._folder(contender)
        record = folder.with_name(f".{folder.name}.json")

        def build() -> None:
            # With a cache of its own, so that the first epoch still finds the workload's empty.
            with closing(self._launch(contender, self._settings.cores, cache="-prepare")) as process:
                if not self._loaded(contender, process):
                    raise ContenderError("it could not be prepared")
                seconds = process.call("prepare")
            record.write_text(json.dumps({"seconds": seconds, "size": size_of(folder), "source": size_of(self._data)}))

        build_once(folder, build)
        self._figures[contender.name]["prepared"] = json.loads(record.read_text())

    def _race(self, entries: Sequence[tuple[Contender, int, str]]) -> None:
        """Run each (contender, workers, label) in a fresh process, taking turns."""
        settings = self._settings
        seconds = self._workload.seconds * settings.pace
        with ExitStack() as stack:
            lanes = []
            for contender, workers, label in entries:
                if "absent" not in self._figures[contender.name]:
                    # A trainer has torch loaded whatever its loader, so on all cores it counts in everyone's memory.
                    process = stack.enter_context(closing(self._launch(contender, workers, label == "all cores")))
                    lanes.append((contender, workers, process, self._figures[contender.name].setdefault(label, {})))

            def each_lane(step: Any) -> None:
                for contender, workers, process, figures in lanes:
                    if "absent" not in self._figures[contender.name]:
                        with self._reporting(contender):
                            step(contender, workers, process, figures)

            def warm_up(_: Contender, workers: int, process: Process, figures: Figures) -> None:
                figures["imports"] = process.memory()
                figures["start"] = process.call("start")
                process.call("round", seconds * (2 if workers else 1), watch_memory=True)
                figures["rounds"] = []

            def take_turn(_: Contender, workers: int, process: Process, figures: Figures) -> None:
                figures["rounds"].append(process.call("round", seconds * (1.5 if workers else 1)))
                figures["memory"] = process.peak_memory = max(process.peak_memory, process.memory())

            def conclude(_: Contender, workers: int, process: Process, figures: Figures) -> None:
                figures["cost"] = statistics.median(figures["rounds"])
                if settings.sampler and not workers:
                    figures["gil"] = process.call("gil_share", settings.sampler, seconds / 2)
                process.call("check", 1 if workers else 2)

            each_lane(lambda contender, _, process, __: self._loaded(contender, process))
            for step in (warm_up, *[take_turn] * settings.rounds, conclude):
                each_lane(step)
