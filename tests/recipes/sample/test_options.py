import pickle

import numpy as np
import pytest

from avfeed import Recipe, Sample, Window
from avfeed import transforms as T
from avfeed.outputs import Array, Audio, Column, Image, Text, Video

AUDIO = Audio(16000)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Window(2, frames=8), "seconds or frames, not both"),
        (lambda: Window(fps=8, stride=2), "by time and stride by number"),
        (lambda: Window(0.01, fps=8), "holds no frame"),
        (lambda: Window(-1), "seconds must be a positive number"),
        (lambda: Window(frames=2.5), "frames must be an integer"),
        (lambda: Window(1, start="middle"), "start must be"),
        (lambda: Window(1, short="drop"), "short must be"),
        (lambda: Video(layout="TCH"), "layout must be"),
        (lambda: Video(dtype="float16"), "add Normalize"),
        (lambda: Video(T.Normalize(0, 1), dtype="uint8"), "leave Normalize out"),
        (lambda: Image(dtype="int7"), "dtype must be one of"),
        (lambda: Video(T.Resize), "got the class itself"),
        (lambda: Video(source=""), "source must be"),
        (lambda: Audio(T.Resize(8)), "sample_rate, the first argument"),
        (lambda: Audio(16000, T.Resize(8)), "a step for video and images"),
        (lambda: Audio(16000, channels="left"), "channels must be"),
        (lambda: Audio(16000, optional="no"), "optional must be True or False"),
        (lambda: Text("caption"), "pass source="),
        (lambda: Array(rate=0), "rate must be a positive number"),
        (lambda: Column(3), "a column's name"),
        (lambda: Sample(), "needs an output"),
        (lambda: Sample(AUDIO), "outputs are keywords"),
        (lambda: Sample(window=Window(1), audio=AUDIO), "first argument"),
        (lambda: Sample(audio=Audio), "must be an output"),
        (lambda: Sample(audio=AUDIO, audio_lengths=Column("n")), "reserved for what derives from 'audio'"),
        (lambda: Sample(video=Video(), video_times=Column("t")), "reserved for what derives from 'video'"),
        (lambda: Sample(Window(frames=8), audio=AUDIO), "need a Video"),
        (lambda: Sample(Window(1, fps=8), audio=AUDIO), "need a Video"),
        (lambda: Sample(Window(frames=8), audio=AUDIO, face=Video(source="face")), "give the window an fps"),
        (lambda: Sample(Window(1), image=Image(), x=Array(source="x")), "needs an output to cut"),
        (lambda: Sample(Window(0.001), x=Array(rate=50)), "holds nothing"),
        (lambda: Sample(image=Image(), audio=AUDIO), "cannot be read as audio and image"),
        (lambda: Sample(a=Array(rate=50), b=Array(rate=25)), "two rates"),
    ],
)
def test_an_impossible_recipe_is_refused_when_it_is_made(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("name", ["index", "valid", "failed", "source", "start_seconds"])
def test_the_loaders_own_keys_are_refused(name):
    with pytest.raises(ValueError, match=f"'{name}' itself"):
        Sample(**{name: AUDIO})


@pytest.mark.parametrize(
    ("outputs", "kind"),
    [
        ({"a": AUDIO, "v": Video()}, "video"),
        ({"a": AUDIO, "v": Video(source="face")}, "audio"),
        ({"i": Image()}, "image"),
        ({"x": Array()}, "array"),
        ({"t": Text()}, None),
    ],
)
def test_the_kind_is_that_of_the_output_that_reads_path(outputs, kind):
    assert Sample(**outputs).kind == kind


def test_a_sample_is_a_recipe_that_pickles():
    recipe = Sample(Window(frames=8), video=Video(T.RandomCrop(8), T.Normalize(0, 1), dtype=np.float16), audio=AUDIO)
    again = pickle.loads(pickle.dumps(recipe))
    assert isinstance(again, Recipe)
    assert (again.window, again.outputs) == (Window(frames=8), recipe.outputs)
    assert again.outputs["video"].dtype == "float16"
