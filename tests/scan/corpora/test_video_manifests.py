"""Lists with labels, AV-HuBERT, Open-Sora, Hugging Face's folders, and conversations."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image as Picture

from avfeed import AvfeedWarning, Loader, ManifestError, Sample, Window, check, pack, preview, read_image, scan
from avfeed.outputs import Audio, Column, Image, Video
from avfeed.recipes import Clips, Frames
from avfeed.transforms import Resize
from tests.scan.corpus import column, json_lines, names, write, write_frames, write_ramp
from tests.scan.manifests.test_as_people_save import SAVED
from tests.support.marked_videos import write_marked


@pytest.fixture
def media(tmp_path):
    folder = tmp_path / "media"
    (folder / "my clips").mkdir(parents=True)
    write_marked(folder / "my clips/a 1.mp4", frames=10)
    write_marked(folder / "b.mp4", frames=5)
    for name, level in ("p.png", 50), ("q.png", 200):
        Picture.new("RGB", (96, 64), (level,) * 3).save(folder / name)
    return folder


def first_batch(source, recipe, size, **options):
    return next(iter(Loader(source, recipe, batch_size=size, shuffle=False, workers=0, on_error="raise", **options)))


@pytest.mark.parametrize("separator", [" ", "  ", ",", "\t"])
def test_an_integer_after_a_videos_suffix_is_its_label(media, separator):
    for save in SAVED.values():
        (media / "train.csv").write_bytes(save(f"my clips/a 1.mp4{separator}3\nb.mp4{separator}0\n"))
        catalog = scan(media / "train.csv")
        assert names(catalog, media) == ["my clips/a 1.mp4", "b.mp4"] and column(catalog, "label") == [3, 0]
        assert column(catalog, "num_frames") == [10, 5]


def test_several_labels_make_a_list_and_a_line_with_none_is_refused(media):
    assert column(scan(write(media / "m.txt", "Classes\nb.mp4 1 4\nb.mp4 2\n")), "label") == [[1, 4], [2]]
    with pytest.raises(ManifestError, match=r'm.txt, line 2: expected "path label".*format='):
        scan(write(media / "m.txt", "b.mp4 1\nb.mp4\n"))
    with pytest.raises(ManifestError, match=r"m.csv, line 2: .*names="):  # A row with no label is no title.
        scan(write(media / "m.csv", "b.mp4,\nb.mp4,4\n"))
    with pytest.raises(ManifestError, match=r"m.csv, line 1: .*names="):
        scan(write(media / "m.csv", "a.wav,3\nb.wav,4\n"))


def test_av_hubert_rows_have_video_audio_and_text(media, tmp_path):
    write_ramp(media / "b.wav", 3200)
    write(tmp_path / "train.wrd", "hello there\n")
    for save in SAVED.values():
        (tmp_path / "train.tsv").write_bytes(save(f"{media}\nspk/007\tb.mp4\tb.wav\t5\t3200\n"))
        (item,) = scan(tmp_path / "train.tsv")
        assert (item["id"], item["text"], item["num_frames"]) == ("spk/007", "hello there", 5)
    recipe = Sample(video=Video(), audio=Audio(16000, source="audio"))
    batch = first_batch(tmp_path / "train.tsv", recipe, 1)
    assert (batch["video_lengths"].tolist(), batch["audio_lengths"].tolist()) == ([5], [3200])
    write(tmp_path / "train.tsv", "/gone\nx\tb.mp4\tb.wav\t5\t3200\n")
    assert scan(tmp_path / "train.tsv", kind="audio", root=media)[0].read_audio().samples.shape == (1, 3200)


def test_pictures_among_videos_are_videos_of_one_frame(media):
    catalog = scan(write(media / "m.csv", "path,text,num_frames\nb.mp4,one,5\np.png,two,1\n"))
    assert column(catalog, "num_frames") == [5, 1] and column(catalog, "error") == [None, None]
    assert first_batch(catalog, Sample(video=Video(Resize((8, 8)))), 2)["video_lengths"].tolist() == [5, 1]
    with pytest.warns(AvfeedWarning, match="leaving out 1 of 2 items.*picture"):
        assert len(Loader(catalog, Clips(0.08, audio=False), batch_size=1)) == 1


def test_any_file_name_column_of_a_hugging_face_folder_gives_the_paths(media):
    write_ramp(media / "b.wav", 80)
    write(
        media / "metadata.jsonl", json_lines([{"speech_file_name": "b.wav", "video_file_name": "b.mp4", "text": "x"}])
    )
    assert names(scan(media), media) == ["b.wav"] and names(scan(media, kind="video"), media) == ["b.mp4"]
    assert scan(media)[0].path_of("video_file_name") == f"{media}/b.mp4"


ROWS = [
    {"id": 1, "video": "b.mp4", "conversations": [{"from": "human", "value": "<video>"}]},
    {"id": "two", "conversations": [{"from": "human", "value": "Hello", "weight": 0}]},
    {"id": 3, "image": "p.png", "conversations": [{"value": "<image>", "from": "human"}]},
    {"id": 4, "image": ["p.png", "q.png"], "conversations": []},
    {"id": 5, "video": ["b.mp4", "my clips/a 1.mp4"], "conversations": []},
]
CHAT = Sample(video=Video(Resize((8, 8)), optional=True), chat=Column("conversations"))


@pytest.fixture
def chat(media, tmp_path):
    return scan(write(tmp_path / "lists/chat.json", json.dumps(ROWS)), root=media)


def test_a_conversation_has_one_file_a_list_or_none(chat, media, tmp_path):
    chat.save(tmp_path / "chat.arrow")
    for catalog in chat, scan(tmp_path / "chat.arrow"), scan(ROWS, root=media):
        for item, row in zip(catalog, ROWS, strict=True):
            assert {name: item[name] for name in row} == row and item["error"] is None
        assert [len(item.paths_of("path")) for item in catalog] == [1, 0, 1, 2, 2]
        assert [read_image(path)[0, 0, 0] for path in catalog[3].paths_of("image")] == [50, 200]
        assert catalog[4].paths_of("video")[1] == f"{media}/my clips/a 1.mp4"


def test_a_function_gets_every_conversation(chat):
    batch = first_batch(chat, lambda item, rng: {"files": len(item.paths_of("path"))}, 5)
    assert batch["files"].tolist() == [1, 0, 1, 2, 2]


def test_a_list_of_pictures_is_a_video_and_no_output_reads_only_the_first_of_a_list(chat, tmp_path):
    with pytest.warns(AvfeedWarning, match="leaving out 1 of 5 items: 1 .*several files"):
        batch = first_batch(chat, CHAT, 4)
    assert batch["video_lengths"].tolist() == [5, 0, 1, 2]
    assert batch["video"][3, :2, 0, 0, 0].tolist() == [50, 200]
    assert batch["chat"] == [row["conversations"] for row in ROWS[:4]]
    pack(chat, tmp_path / "pack", CHAT, lossless=True)
    packed = first_batch(tmp_path / "pack", CHAT, 4)
    assert packed["chat"] == batch["chat"] and packed["video_lengths"].tolist() == [5, 0, 1, 2]
    np.testing.assert_array_equal(packed["video"][3], batch["video"][3])


@pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
def test_recipes_that_need_media_leave_out_rows_without(chat):
    for recipe in Sample(Window(frames=1), video=Video(Resize((8, 8)))), Frames(num_frames=1, size=8):
        assert first_batch(chat, recipe, 3)["index"].tolist() == [0, 2, 3]
    pictures = Sample(video=Video(Resize((8, 8)), optional=True), picture=Image(source="image", optional=True))
    assert first_batch(chat, pictures, 3)["picture_lengths"].tolist() == [0, 0, 1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::avfeed.AvfeedWarning")
def test_conversations_are_checked_and_previewed(chat, media, tmp_path):
    report = check(tmp_path / "lists/chat.json", root=media, deep=True)
    assert report.ok and report.good == 5
    assert "Hello" in preview(chat, CHAT, shuffle=False).html
    (media / "q.png").unlink()
    assert check(tmp_path / "lists/chat.json", root=media).bad == 1


def test_media_may_be_named_only_in_the_parts_of_messages(media):
    content = [{"type": "video", "video": f"file://{media}/b.mp4"}, {"type": "text", "text": "What happens?"}]
    rows = [{"messages": [{"role": "user", "content": content}]}, {"messages": [{"role": "user", "content": "Hi"}]}]
    catalog = scan(write(media / "m.jsonl", json_lines(rows)))
    assert column(catalog, "path") == [f"{media}/b.mp4", None]
    assert column(catalog, "messages") == [row["messages"] for row in rows]


def test_other_rows_may_lack_media_only_if_the_format_says_so(media):
    manifest = write(media / "m.csv", "video,text\nb.mp4,one\n,two\n")
    with pytest.raises(ManifestError, match=r"line 3: this item has no path.*format='chat'"):
        scan(manifest)
    assert column(scan(manifest, format="chat"), "num_frames") == [5, None]


@pytest.mark.parametrize("nothing", [{}, {"audios": []}, {"audios": None}])
def test_optional_audio_has_length_0_in_a_conversation_with_none(recordings, nothing):
    rows = [{"audios": ["a.wav"], "messages": ["x"]}, {**nothing, "messages": ["y"]}]
    batch = first_batch(rows, Sample(audio=Audio(16000, optional=True)), 2, root=recordings)
    assert batch["audio_lengths"].tolist() == [8000, 0]


def test_conversations_that_are_only_text_are_read_if_the_format_is_named(recordings):
    text = write(recordings / "text.jsonl", json_lines([{"messages": ["y"]}]))
    speech = write(recordings / "speech.jsonl", json_lines([{"audio": "a.wav", "messages": ["x"]}]))
    with pytest.raises(ManifestError, match="format='chat' if it is only text"):
        scan(text)
    recipe = Sample(audio=Audio(16000, optional=True), chat=Column("messages"))
    assert first_batch(text, recipe, 1, format="chat")["chat"] == [["y"]]
    assert first_batch(scan([text, speech], format="chat"), recipe, 2)["audio_lengths"].tolist() == [0, 8000]
    with pytest.raises(ManifestError, match="none of the 1 rows names a media file"):
        pack(text, recordings.parent / "pack", recipe, format="chat")


@pytest.mark.parametrize(
    "part",
    [
        {"type": "video", "path": "b.mp4"},
        {"type": "video", "url": "b.mp4"},
        {"type": "video", "video_url": "b.mp4"},
        {"type": "video_url", "video_url": {"url": "b.mp4"}},
    ],
)
def test_a_messages_part_may_name_its_file_in_any_usual_way(media, part):
    rows = [{"messages": [{"role": "user", "content": [part, {"type": "link", "url": "x"}]}]}]
    assert scan(rows, root=media)[0].paths_of() == [f"{media}/b.mp4"]


@pytest.mark.parametrize(("name", "options"), [("conversations", {}), ("dialogue", {"format": "chat"})])
def test_a_conversation_in_parquet_may_have_no_picture(media, name, options):
    cell = {"bytes": (media / "p.png").read_bytes(), "path": None}
    pq.write_table(pa.table({"image": [cell, None], name: [["x"], ["y"]]}), media / "a.parquet")
    batch = first_batch(media / "a.parquet", Sample(image=Image(Resize((8, 8)), optional=True)), 2, **options)
    assert batch["image_lengths"].tolist() == [1, 0]


def test_a_list_of_pictures_joins_a_list_of_videos(media):
    pictures, videos = write(media / "pictures.txt", "p.png\n"), write(media / "videos.txt", "b.mp4\n")
    assert column(scan([pictures, videos]), "num_frames") == [1, 5]
    assert column(scan([videos, pictures]), "num_frames") == [5, 1]
    assert scan(pictures, kind="video")[0]["error"] == "it is an image, not a video"


def test_a_named_label_list_may_list_folders_of_frames(tmp_path):
    write_frames(tmp_path / "my clip 7", 2)
    catalog = scan(write(tmp_path / "train.txt", "my clip 7 3\n"), format="ssv2")
    assert (catalog[0]["num_frames"], catalog[0]["label"]) == (2, 3)


def test_tables_that_only_resemble_a_layout_are_read_as_any_other(media):
    assert scan(write(media / "a.csv", "client_id,path\nx,b.mp4\n")).kind == "video"
    write(media / "my clips/metadata.csv", "title,images\nHoliday,3\n")
    with pytest.warns(AvfeedWarning, match="metadata.csv is ignored"):
        assert column(scan(media / "my clips"), "num_frames") == [10]
