"""The page in a real browser."""

import json
import shutil

import pytest

import avfeed
from avfeed.outputs import Audio, Video
from avfeed.recipes import AudioText, Clips, CodecTTS, Frames, LipSync, Waveform
from tests.support.browser import Browser
from tests.support.pages import HOSTILE, HOSTILE_TEXT
from tests.support.token_corpus import write_tokens

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed; run `apt-get install chromium`"),
]

PLAY_ALL = """(async () => {
  const played = [];
  for (const player of document.querySelectorAll("video, audio")) {
    player.loop = false;
    player.load();  // or the frames that it decoded while waiting its turn would count too
    await new Promise((done, failed) => {
      player.onended = done;
      player.onerror = () => failed(player.error.message);
      const card = player.closest("article");
      const number = [...card.querySelectorAll("video, audio")].indexOf(player);
      card.querySelector(`.play[data-player="${number}"]`).click();
    });
    const playhead = player.closest("article").querySelector(".playhead");
    played.push({
      seconds: player.duration,
      frames: player.getVideoPlaybackQuality?.().totalVideoFrames,
      heard: player.webkitAudioDecodedByteCount > 0,
      moved: playhead?.offsetLeft > 0,
    });
  }
  await Promise.all([...document.images].map(image => image.decode()));
  return played;
})()"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    started = Browser(CHROMIUM, tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


def assert_quiet(browser, path):
    """Nothing was asked for but the page, and nothing was refused or thrown."""
    asked = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [url for url in asked if not url.startswith("data:")] == [path.as_uri()]
    assert browser.seen("Log.entryAdded") == browser.seen("Runtime.exceptionThrown") == []


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (LipSync(64), {"seconds": 0.64, "frames": 16, "heard": True, "moved": True}),
        (
            Clips(0.6, fps=10, size=(45, 63), sample_rate=11025),
            {"seconds": 0.6, "frames": 6, "heard": True, "moved": True},
        ),
        (Frames(5, stride=2), {"seconds": 0.4, "frames": 5, "heard": False, "moved": False}),
        (Waveform(max_samples=8000, masking={}), {"seconds": 0.5, "heard": True, "moved": True}),
    ],
    ids=["lipsync", "clips", "frames", "waveform"],
)
def test_media_plays_to_its_end_and_nothing_is_fetched(browser, face_folder, speech_folder, tmp_path, recipe, expected):
    source = speech_folder if recipe.kind == "audio" else face_folder
    avfeed.preview(source, recipe, batch_size=2, batches=1).save(path := tmp_path / "page.html")
    browser.open(path)
    assert browser.run(PLAY_ALL) == [{**expected, "seconds": pytest.approx(expected["seconds"], abs=0.005)}] * 2
    assert_quiet(browser, path)


def test_each_video_and_audio_of_a_sample_has_a_button_that_plays_it(browser, face_folder, tmp_path):
    recipe = avfeed.Sample(avfeed.Window(0.4), a=Video(), b=Video(layout="THWC"), c=Audio(16000), d=Audio(44100))
    avfeed.preview(face_folder, recipe, batch_size=1, batches=1).save(path := tmp_path / "page.html")
    browser.open(path, width=320)
    audio = {"seconds": pytest.approx(0.4, abs=0.005), "heard": True, "moved": True}
    assert browser.run(PLAY_ALL) == [{**audio, "frames": 10}] * 2 + [audio] * 2
    assert browser.run("document.documentElement.scrollWidth") == 320
    assert_quiet(browser, path)


def test_hostile_names_run_nothing_and_the_policy_would_stop_them(browser, speech_folder, tmp_path):
    shutil.copy(speech_folder / "000.wav", tmp_path / f"{HOSTILE}.wav")
    (manifest := tmp_path / "a.jsonl").write_text(json.dumps({"path": f"{HOSTILE}.wav", "text": HOSTILE_TEXT}))
    page = avfeed.preview(manifest, AudioText())
    page.save(path := tmp_path / "page.html")
    browser.open(path)
    texts = browser.run("['article b', '.words'].map(selector => document.querySelector(selector).textContent)")
    assert texts == [f"{HOSTILE}.wav", HOSTILE_TEXT]
    assert browser.run("document.title") != "ran"
    assert_quiet(browser, path)

    unescaped = page.html.replace("<main>", f"<main>{HOSTILE}{HOSTILE_TEXT}")
    for html, runs in (unescaped, False), (unescaped.replace("Content-Security-Policy", "none"), True):
        (path := tmp_path / f"{runs}.html").write_text(html, "utf-8")
        browser.open(path)
        assert (browser.run("document.title") == "ran") == runs


def test_the_page_fits_a_phone_and_follows_the_colour_scheme(browser, face_folder, tmp_path):
    write_tokens(tmp_path / ("long" * 40))
    backgrounds = set()
    for source, recipe, scheme in (face_folder, LipSync(32), "light"), (tmp_path / ("long" * 40), CodecTTS(), "dark"):
        avfeed.preview(source, recipe, batch_size=1, batches=1).save(path := tmp_path / f"{scheme}.html")
        browser.open(path, width=320, scheme=scheme)
        assert browser.run("document.documentElement.scrollWidth") == 320
        backgrounds.add(browser.run("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_in_a_notebook_the_page_works_and_keeps_to_itself(browser, face_folder, tmp_path):
    page = avfeed.preview(face_folder, LipSync(32), batch_size=1, batches=1)
    (path := tmp_path / "notebook.html").write_text(
        f"<meta charset=utf-8><style>h1 {{display: none}}</style>{page._repr_html_()}", "utf-8"
    )
    browser.open(path)
    assert browser.run("getComputedStyle(document.body).backgroundColor") == "rgba(0, 0, 0, 0)"
    assert browser.run("document.querySelector('iframe').contentDocument") is None
    inner = browser.seen("Runtime.executionContextCreated")[-1]["context"]["id"]
    assert browser.run("getComputedStyle(document.querySelector('h1')).display", contextId=inner) == "block"
    assert browser.run(PLAY_ALL, contextId=inner) == [{"seconds": 0.64, "frames": 16, "heard": True, "moved": True}]
