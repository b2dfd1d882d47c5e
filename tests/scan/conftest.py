import pytest

from avfeed._media.audio import files as audio


@pytest.fixture
def probes(monkeypatch):
    """The names of the audio files probed so far."""
    seen, probe = [], audio.probe_audio

    def counted(address):
        seen.append(address.rpartition("/")[2])
        return probe(address)

    monkeypatch.setattr(audio, "probe_audio", counted)
    return seen
