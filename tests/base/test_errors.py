"""Notes on errors. Tracebacks are read from another process, since pytest itself teaches Python 3.10 to print notes."""

import subprocess
import sys

import pytest

from avfeed._base.errors import add_note


def traceback_of(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.parametrize("error", [KeyError("label"), OSError(2, "gone", "a.wav"), RuntimeError()], ids=repr)
def test_a_note_leaves_the_arguments_and_the_message_alone(error):
    before = error.args, str(error)
    add_note(error, "a note")
    assert (error.args, str(error)) == before and error.__notes__ == ["a note"]


@pytest.mark.parametrize(("link", "earlier"), [("", 1), ("from earlier", 1), ("from None", 0)])
def test_notes_are_printed_once_with_the_chain_that_the_error_had(link, earlier):
    printed = traceback_of(f"""
from avfeed._base.errors import add_note
try:
    try:
        1 / 0
    except Exception as earlier:
        raise KeyError("later") {link}
except Exception as error:
    for number in 1, 2:
        add_note(error, f"note {{number}}")
    raise
""")
    assert "note 1\nnote 2\n" in printed
    assert [printed.count(text) for text in ("note 1", "KeyError: 'later'", "ZeroDivisionError")] == [1, 1, earlier]


@pytest.mark.parametrize("processes", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_traceback_of_a_recipes_bug_names_the_file_and_the_function(speech_folder, processes):
    printed = traceback_of(f"""
import avfeed
def buggy(item, rng):
    return {{"share": 1 / (item.index - 5)}}
list(avfeed.Loader({str(speech_folder)!r}, buggy, processes={processes}))
""")
    assert f"while loading {speech_folder}/005.wav" in printed and "in buggy" in printed
