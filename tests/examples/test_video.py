"""The batches of the video examples hold what their comments say."""

import json
import runpy

import numpy as np
import pytest
from PIL import Image

import avfeed
from avfeed._prepare import synthetic
from tests.examples.test_training import EXAMPLES

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def rows_of(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


@pytest.fixture(scope="module")
def actions(tmp_path_factory):
    make_data, folder = example("make_data"), tmp_path_factory.mktemp("actions")
    make_data["write_captioned"](folder, make_data["write_actions"](folder))
    return folder


def test_evaluation_sees_both_ends_of_a_video_in_three_crops(actions):
    catalog = avfeed.scan(actions / "val", labels="folders")
    with avfeed.Loader(catalog, example("train_action")["EVALUATION"], batch_size=6, shuffle=False) as loader:
        (batch,) = loader
    assert batch["video"].shape == (6, 6, 3, 8, 32, 32) and batch["label"].tolist() == [0, 0, 1, 1, 2, 2]
    for times, item in zip(batch["video_times"], catalog, strict=True):
        assert (times[:3, 0] == 0).all() and (times[3:, -1] * 16 == item["num_frames"] - 1).all()
    # The first video is wide, and its ball grows. The crops move right, so the ball moves left in them.
    ball = batch["video"][0, :, 0, -1] > 1
    places = [np.argwhere(view)[:, 1].mean() for view in ball[:3]]
    assert places[0] > places[1] + 5 > places[2] + 10 and ball[4].sum() > ball[1].sum()


def test_text_to_video_gives_each_item_the_most_frames_and_the_nearest_shape(actions):
    script, rows, seen = example("train_text_to_video"), rows_of(actions / "captions.jsonl"), {}
    with avfeed.Loader(actions / "captions.jsonl", script["RECIPE"], max_tokens=script["MAX_PIXELS"]) as loader:
        for batch in loader:
            assert batch["video"][:, 0].size <= script["MAX_PIXELS"]
            for row in np.flatnonzero(batch["valid"]):
                seen[index := int(batch["index"][row])] = batch["video"].shape[2:]
                caption = batch["caption"][row, : batch["caption_lengths"][row]]
                assert bytes(caption.tolist()).decode() == rows[index]["caption"]
    assert len(seen) == len(rows) and len(set(seen.values())) == 9
    for index, row in enumerate(rows):
        if row["path"].endswith(".jpg"):
            frames, (width, height) = 1, Image.open(actions / row["path"]).size
        else:
            with avfeed.open_video(actions / row["path"]) as video:
                frames, height, width = 17 if len(video) > 32 else 9, video.height, video.width
        assert seen[index] == (frames, height // 2, width // 2)


def test_a_video_llms_batch_keeps_to_its_budget_of_tokens(actions):
    script, rows, counts = example("train_video_llm"), rows_of(actions / "chats.jsonl"), {}
    with torch.random.fork_rng():
        model = script["Model"]()
    with script["open_loader"](actions / "chats.jsonl", "cpu") as loader:
        for batch in loader:
            tokens = 0
            for row in batch["valid"].nonzero()[:, 0].tolist():
                index, video = int(batch["index"][row]), batch["video"][row]
                assert batch["chat"][row] == rows[index]["messages"]
                counts[index] = len(video)
                tokens += len(model.video_tokens(video, batch["video_times"][row])) if len(video) else 0
            assert tokens <= script["MAX_VIDEO_TOKENS"]
    assert len(counts) == len(rows) and counts.pop(len(rows) - 1) == 0 and set(counts.values()) == {2, 4, 6}

    ids, labels = script["tokenize"](rows[0]["messages"])
    assert bytes(labels[labels >= 0].tolist()) == b"It grows.\n" and len(ids) == len(labels)


def test_mouth_crops_open_as_the_speech_gets_louder(tmp_path):
    example("make_data")["write_mouth_boxes"](synthetic.write_faces(tmp_path, 2, seconds=1.2, size=128))
    with avfeed.Loader(tmp_path, example("train_mouth_crops")["RECIPE"], batch_size=2, on_error="raise") as loader:
        (batch,) = loader
    assert batch["video"].shape[2:] == (1, 88, 88)
    for video, audio, length in zip(batch["video"], batch["audio"], batch["video_lengths"], strict=True):
        darkness = -video[:length].mean((1, 2, 3))
        loudness = audio[: length * 640].reshape(length, 640).std(1)
        assert np.corrcoef(darkness, loudness)[0, 1] > 0.9
