from importlib.util import find_spec

import pytest

from tests.integrations import corpus
from tests.integrations.ranks import launch
from tests.support.needs import INSTALL_DEV


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    if missing := [name for name in ("torch", "lightning", "accelerate", "transformers") if not find_spec(name)]:
        pytest.skip(f"not installed: {', '.join(missing)}; {INSTALL_DEV}")
    return corpus.write(tmp_path_factory.mktemp("numbered"))


@pytest.fixture(scope="session")
def by_hand(manifest, tmp_path_factory):
    """The steps, final weights and evaluation loss of two epochs on two ranks."""
    _, line = corpus.Run("", manifest, tmp_path_factory.mktemp("by-hand")).prepare()
    return launch(1, "watched:by_hand", line, 2)[0][0]
