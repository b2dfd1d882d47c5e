"""A pytest plugin that adds `--cases`, and ends each run with what did not run and how to run it.

The summary shows each skip reason as it is, so write reasons as "what is missing; how to get it".
"""

import re
import zlib
from collections import Counter, defaultdict

import pytest

OTHER_SUITES = {
    "make oldest": "the quick tests on Python 3.10, NumPy 1.26 and torch 2.0 (needs micromamba; .ci/run runs it)",
    "make lowest": "the torch-free tests on the lowest versions that pyproject.toml allows",
    "make newest": "the torch-free tests on the newest versions",
    "make routes": "installs from a wheel, an sdist and a git URL",
    "make gpu": "the CUDA tests and the GPU benchmark",
    "make bench": "the speed comparisons",
}
SLOW = "marked slow (servers, subprocesses, frameworks, installers); run `make test`"
MORE_CASES = "further cases of parametrized tests; run `make test`"


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, metavar="N", help="run only N cases of each parametrized test")
    parser.addoption("--other-suites", action="store_true", help="end with the suites that have their own make target")


def pytest_configure(config):
    config.pluginmanager.register(Summary())


def surplus_cases(items, limit):
    """All but `limit` cases of each test. The choice is arbitrary but fixed."""
    by_test = defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        by_test[item.parent, item.originalname].append(item)
    return {item for cases in by_test.values() for item in cases[limit:]}


def skip_reason(report):
    reason = report.longrepr[2].removeprefix("Skipped: ")
    if module := re.match(r"could not import '(\w+)", reason):  # from `pytest.importorskip`
        return f"{module[1]} is not installed; run `pip install -e '.[dev]'`, or `pip install {module[1]}`"
    return reason


def count_lines(title, counts):
    if not counts:
        return []
    return [f"{title} ({counts.total():,}):", *(f"{count:7,}  {reason}" for reason, count in counts.most_common())]


class Summary:
    def __init__(self):
        self.deselected = Counter()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config, items):
        slow = {item for item in items if item.get_closest_marker("slow")}
        yield  # `-m` and `-k` choose first, so that a test keeps a case that they allow
        if "not slow" in config.getoption("markexpr"):
            self.deselected[SLOW] = len(slow - set(items))
        if limit := config.getoption("--cases"):
            surplus = surplus_cases(items, limit)
            self.deselected[MORE_CASES] = len(surplus)
            config.hook.pytest_deselected(items=list(surplus))
            items[:] = [item for item in items if item not in surplus]
        if hasattr(config, "workeroutput"):  # under xdist, only the workers collect
            config.workeroutput["deselected"] = dict(self.deselected)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node):
        self.deselected |= Counter(getattr(node, "workeroutput", {}).get("deselected"))

    def pytest_unconfigure(self, config):
        """Print here, since pytest's own last line comes after `pytest_terminal_summary`."""
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        if terminal is None or hasattr(config, "workeroutput"):
            return
        lines = count_lines("Skipped", Counter(map(skip_reason, terminal.stats.get("skipped", []))))
        lines += count_lines("Not selected", +self.deselected)
        if config.getoption("--other-suites"):
            lines.append("Suites that this command never runs:")
            lines += [f"  {command:13}{what}" for command, what in OTHER_SUITES.items()]
        for line in lines:
            terminal.write_line(line)
