import ast
import runpy

import numpy as np
import pytest

import avfeed
from avfeed._storage import forget_remote, traffic
from tests.examples.test_training import EXAMPLES, losses, run
from tests.recipes.sample.corpus import epochs
from tests.support import AWKWARD
from tests.support.engine import prefetch, sent_to_device
from tests.support.picture_marks import read_marks
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.slow
SCRIPT = EXAMPLES / "own_sampling.py"


@pytest.fixture
def recipe():
    with pytest.importorskip("torch").random.fork_rng():
        yield runpy.run_path(str(SCRIPT))["recipe"]


def test_it_uses_public_names_only():
    nodes = list(ast.walk(ast.parse(SCRIPT.read_text())))
    names = [node.attr for node in nodes if isinstance(node, ast.Attribute)]
    names += [part for node in nodes if isinstance(node, ast.ImportFrom) for part in node.module.split(".")]
    assert "outputs" in names and not [name for name in names if name.startswith("_")]


def test_its_frames_follow_the_pace_and_are_finished_on_the_device(recipe):
    source, whole = [AWKWARD / "plain.mp4"], type(recipe)(recipe.window, video=avfeed.outputs.Video())
    gaps = {tuple(np.diff(read_marks(batch["video"][0]))) for batch in epochs(source, whole)}
    assert gaps == {(1, 1, 1), (2, 2, 2), (4, 4, 4)}
    assert sent_to_device(source, recipe)[0]["video"].dtype == np.uint8


def test_it_packs_to_s3_previews_and_trains_from_there(recipe, face_folder, s3, tmp_path, capsys):  # noqa: F811
    run(f"own_sampling.py {face_folder} --pack {s3.url}/pace --preview pace.html --steps 3", tmp_path)
    assert len(losses(capsys.readouterr().out)) == 3
    assert "<video" in (tmp_path / "pace.html").read_text()
    for packed, plain in zip(*(epochs(source, recipe, 1) for source in (f"{s3.url}/pace", face_folder)), strict=True):
        np.testing.assert_array_equal(packed["video_times"], plain["video_times"])
        np.testing.assert_allclose(packed["video"].mean(), plain["video"].mean(), atol=0.01)

    item = avfeed.scan(f"{s3.url}/pace")[0]
    row = {name: np.empty(shape, dtype) for name, (shape, dtype) in recipe.layout([item]).items()}
    forget_remote()
    before = traffic().requests
    prefetch(recipe, item, 7)
    prefetched = traffic().requests
    recipe.fill(item, np.random.default_rng(7), row)
    assert before < prefetched == traffic().requests
