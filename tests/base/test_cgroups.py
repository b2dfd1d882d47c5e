import math

import pytest

from avfeed._base.cgroups import memory_left

V2 = {"job/memory.max": "1000", "job/memory.current": "700", "job/step/memory.max": "max"}
V1 = {"memory/job/memory.limit_in_bytes": "1000", "memory/job/memory.usage_in_bytes": "700"}


@pytest.mark.parametrize(
    ("membership", "files", "left"),
    [
        ("0::/job/step", {}, math.inf),
        ("0::/job/step", V2, 300),
        ("0::/job/step", V2 | {"job/step/memory.max": "200", "job/step/memory.current": "50"}, 150),
        ("0::/job/step", V2 | {"job/memory.stat": "shmem 90\nactive_file 100\ninactive_file 20"}, 420),
        ("0::/job/step", V2 | {"job/memory.current": "1100"}, 0),
        ("0::/other", V2, math.inf),
        ("0::/outside/the/container", {"memory.max": "256"}, 256),
        ("4:memory:/job/step\n1:cpu:/\n0::/", V1, 300),
        ("4:memory:/job", V1 | {"memory/job/memory.stat": "inactive_file 5\ntotal_inactive_file 100"}, 400),
    ],
)
def test_the_group_with_the_least_memory_left_counts(tmp_path, membership, files, left):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory_left(tmp_path, tmp_path / "membership") == left
