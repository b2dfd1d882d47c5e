"""A container reads its own blob and nothing else."""

import shutil
import socket
import struct

import av
import pytest

from avfeed import MediaError, StorageError, open_video
from avfeed._media.containers.demuxing import open_container
from avfeed._storage import Blob
from tests.support import AWKWARD
from tests.support.marked_videos import write_marked
from tests.support.picture_marks import read_marks

PLAYLISTS = {
    "hls.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n",
    "concat.mp4": "ffconcat version 1.0\nfile '{}'\n",
    "dash.mpd": (
        '<?xml version="1.0"?><MPD xmlns="urn:mpeg:dash:schema:mpd:2011" type="static" '
        'profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"><Period><AdaptationSet contentType="video">'
        '<Representation id="0"><BaseURL>{}</BaseURL></Representation></AdaptationSet></Period></MPD>'
    ),
}


@pytest.fixture
def beside_a_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(AWKWARD / "offset.ts", "other.ts")
    return tmp_path


@pytest.mark.parametrize("name", PLAYLISTS)
def test_a_playlist_opens_no_other_file(name, beside_a_video):
    (beside_a_video / name).write_text(PLAYLISTS[name].format("other.ts"))
    if name != "dash.mpd":  # FFmpeg, left to itself, does follow it
        with av.open(name) as container:
            assert container.streams.video
    with pytest.raises(MediaError, match="not media"):
        open_video(name)


@pytest.mark.parametrize("name", PLAYLISTS)
def test_neither_a_playlist_nor_a_path_reaches_an_address(name, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        place = f"127.0.0.1:{server.getsockname()[1]}"
        (tmp_path / name).write_text(PLAYLISTS[name].format(f"http://{place}/other.ts"))
        for path in tmp_path / name, f"tcp:{place}":
            with pytest.raises(MediaError):
                open_video(path)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", ["concat:other.ts|other.ts", "file:other.ts", "pipe:0", "frame%03d.png"])
def test_a_name_that_ffmpeg_would_interpret_is_just_a_file(name, beside_a_video):
    shutil.copyfile(AWKWARD / "alpha.png", "frame001.png")
    with pytest.raises(MediaError):
        open_video(name)
    shutil.copyfile(AWKWARD / "fps_50.mp4", name)
    with open_video(name) as video:
        assert read_marks(video.frames([-1])) == [199]


def test_a_movie_that_refers_to_another_file_does_not_open_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_marked(tmp_path / "other.mov").read_bytes()
    alias = bytes(10) + b"\x01v".ljust(28, b"\0") + bytes(12) + b"\x09other.mov".ljust(64, b"\0") + bytes(16)
    alias += struct.pack(">hh16xhh", 1, 1, 2, 12) + b"v:other.mov\0" + struct.pack(">hh", -1, 0)
    at = data.rindex(b"url ") - 4
    movie = bytearray(data[:at] + struct.pack(">I4s4x", 12 + len(alias), b"alis") + alias + data[at + 12 :])
    for box in b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref":
        where = data.rindex(box) - 4
        struct.pack_into(">I", movie, where, int.from_bytes(data[where : where + 4], "big") + len(alias))
    (tmp_path / "refers.mov").write_bytes(movie)
    with av.open("refers.mov", options={"enable_drefs": "1"}) as container:
        assert next(container.decode(video=0), None)
    with pytest.raises(MediaError, match="video stream is empty"):
        open_video("refers.mov")


@pytest.mark.parametrize("reads", [0, 1])
def test_an_outage_is_never_taken_for_damage_or_for_the_end(reads):
    data = (AWKWARD / "offset.ts").read_bytes()

    class Failing(Blob):
        address, size, left = "far/away.ts", len(data), reads

        def _read(self, offset, length):
            self.left -= 1
            if self.left < 0:
                raise StorageError("the store is down")
            return data[offset : offset + length]

    with pytest.raises(StorageError), open_container(Failing()) as container:
        list(container.demux())
