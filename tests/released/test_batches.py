"""The recipes give the batches that the first release gave. `record.py` says how those were recorded."""

from importlib.util import find_spec

import numpy as np
import pytest

from tests.released.cases import CASES, Run
from tests.released.fingerprints import differences, fingerprint
from tests.released.record import RESULTS, read_results
from tests.support.needs import INSTALL_DEV

# Prefetching runs on threads of its own, and a batch comes out right even if they all die.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.mark.parametrize("name", CASES)
def test_packs_and_batches_are_those_of_the_first_release(name, tmp_path):
    headers, recorded = read_results(name)
    run = Run(CASES[name], tmp_path)
    assert run.headers() == headers
    faults, missing = [], set()
    for route, device in run.case.ways:
        needs = {"obstore": route.endswith("-url"), "torch": device != "host"}
        if absent := {package for package, needed in needs.items() if needed and not find_spec(package)}:
            missing |= absent
            continue
        got = fingerprint(run.batches(route, device))
        found = differences(got, recorded[route, device], route, device)
        faults += [f"{route} {device}: {line}" for line in found]
    assert not faults, "\n".join(faults[:20])
    if missing:
        pytest.skip(f"passed, except for the parts that need {' and '.join(sorted(missing))}; {INSTALL_DEV}")


def test_no_recorded_case_was_dropped():
    assert {path.stem for path in RESULTS.iterdir()} == set(CASES)


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith("bad-file")])
def test_a_bad_file_was_recorded_with_its_stand_in(name):
    assert any(any(batch["failed"]["values"]) for batch in read_results(name)[1]["files", "host"])


def next_frame(video):
    video[0, 1] = video[0, 2]


def one_pixel_aside(video):
    video[0, ..., 1:] = video[0, ..., :-1].copy()


def mirrored(video):
    video[0] = video[0, ..., ::-1].copy()


def a_level_brighter(video):
    video[0] += 1 / 127.5


def a_sample_late(audio):
    audio[0, 1:] = audio[0, :-1].copy()


def not_a_number(audio):
    audio[0, 0] = np.nan


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return Run(CASES["clips"], tmp_path_factory.mktemp("clips"))


@pytest.mark.parametrize(
    ("route", "key", "spoil"),
    [
        *((route, "video", spoil) for route in ("files", "lossy") for spoil in (next_frame, one_pixel_aside, mirrored)),
        ("files", "video", a_level_brighter),
        ("files", "audio", a_sample_late),
        ("files", "audio", not_a_number),
    ],
)
def test_a_fault_in_one_row_is_noticed(clips, route, key, spoil):
    batches = clips.batches(route, "host")
    spoil(batches[0][key])
    [found] = differences(fingerprint(batches), read_results("clips")[1][route, "host"], route, "host")
    assert found.startswith(f"batch 0, {key}, row 0:")


def test_other_rounding_is_not_a_fault(clips):
    batches, rng = clips.batches("files", "host"), np.random.default_rng(0)
    for batch in batches:
        batch["video"] += rng.choice([-1, 0, 1], batch["video"].shape, p=[0.005, 0.99, 0.005]) / 127.5
        batch["audio"] += rng.normal(0, 1e-6, batch["audio"].shape)
    assert not list(differences(fingerprint(batches), read_results("clips")[1]["files", "host"], "files", "host"))
