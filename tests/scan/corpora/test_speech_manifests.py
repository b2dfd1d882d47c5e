"""GigaSpeech, NeMo's and lhotse's shards, lhotse's cuts, Kaldi's pipes and SpeechBrain."""

import gzip
import json
import tarfile

import numpy as np
import pytest
import soundfile

from avfeed import Loader, ManifestError, Sample, check, scan
from avfeed._scan.manifests import text as text_files
from avfeed.outputs import Audio
from tests.scan.corpus import column, json_lines, ramp, samples, write, write_ramp
from tests.scan.manifests.test_as_people_save import SAVED


def write_stereo(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.stack([ramp(16000), -ramp(16000)], axis=1), 16000, **options)


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, file in members.items():
            tar.add(file, name)


def gigaspeech(count):
    segments = [
        {"sid": f"S{n}", "speaker": "N/A", "begin_time": n / 4, "end_time": n / 4 + 0.5, "text_tn": f"TEXT {n} <COMMA>"}
        for n in range(count)
    ]
    audios = [
        {"aid": f"POD{n}", "path": "audio/P0.opus", "sample_rate": 16000, "duration": 2.0, "segments": part}
        for n, part in enumerate([[], segments[:1], [{**each, "subsets": ["{XL}"]} for each in segments[1:]]])
    ]
    return json.dumps({"dataset": "GigaSpeech", "audios": audios}, indent=1)


def test_gigaspeech_segments_are_spans_of_opus_files(tmp_path, monkeypatch):
    (tmp_path / "audio").mkdir()
    soundfile.write(tmp_path / "audio/P0.opus", ramp(32000), 16000, format="OGG", subtype="OPUS")
    monkeypatch.setattr(text_files, "_BLOCK", 500)  # so that recordings straddle blocks
    for save in SAVED.values():
        (tmp_path / "GigaSpeech.json").write_bytes(save(gigaspeech(5)))
        catalog = scan(tmp_path, format="gigaspeech")
        assert column(catalog, "text") == [f"TEXT {n} <COMMA>" for n in range(5)]
    monkeypatch.undo()
    item = scan(tmp_path)[2]
    assert (item["id"], item["recording_id"], item["subsets"], item["offset"]) == ("S2", "POD2", ["{XL}"], 0.5)
    assert item.read_audio(sample_rate=16000).samples.shape == (1, 8000)


def test_a_cut_off_gigaspeech_file_is_refused_at_its_line(tmp_path):
    text = gigaspeech(5)[:-60]
    with pytest.raises(ManifestError, match=f"GigaSpeech.json, line {text.count(chr(10)) + 1}: not valid JSON"):
        scan(write(tmp_path / "GigaSpeech.json", text))


def test_nemo_rows_are_members_of_their_shards(tmp_path):
    files = [write_ramp(tmp_path / f"{length}.wav", length) for length in (24000, 8000)]
    write_tar(tmp_path / "set/audio_0.tar", {"x_a.wav": files[0]})
    write_tar(tmp_path / "set/audio_1.tar", {"own-sub1.wav": files[1]})
    rows = [
        {"audio_filepath": "x_a.wav", "offset": 0, "duration": 0.5, "text": "one", "shard_id": 0},
        {"audio_filepath": "x_a-sub1.wav", "offset": 0.5, "duration": 1.0, "text": "two", "shard_id": 0},
        {"audio_filepath": "own-sub1.wav", "duration": 0.5, "text": "three", "shard_id": 1},
    ]
    whole = write(tmp_path / "set/tarred_audio_manifest.json", json_lines(rows))
    write(tmp_path / "set/sharded_manifests/manifest_0.json", json_lines(rows[:1]))
    write(tmp_path / "set/sharded_manifests/manifest_1.json", json_lines(rows[1:]))
    elsewhere = write(tmp_path / "lists/deep/m.json", json_lines(rows))
    parts = scan(tmp_path / "set/sharded_manifests/manifest_{0..1}.json")
    for catalog in scan(whole), scan(whole.parent), parts, scan(elsewhere, root=whole.parent):
        assert column(catalog, "text") == ["one", "two", "three"]
        for item, wanted in zip(catalog, (ramp(8000), ramp(24000)[8000:], ramp(8000)), strict=True):
            np.testing.assert_array_equal(samples(item), wanted)


def test_a_nemo_manifest_of_unpacked_files_is_read_as_any_other(recordings):
    row = {"audio_filepath": "a.wav", "duration": 0.5, "shard_id": 0}
    assert len(samples(scan(write(recordings / "tarred_audio_manifest.json", json_lines([row])))[0])) == 8000


def cut(name, source, channels=(0,), **more):
    sources = [{"type": "file" if source else "shar", "channels": list(channels), "source": source}]
    recording = {"id": "r", "sources": sources, "sampling_rate": 16000, "num_samples": 16000, **more}
    supervisions = [{"id": name, "start": 0, "duration": 1.0, "text": name, "speaker": "s"}]
    facts = {"id": name, "start": 0, "duration": 1.0, "channel": channels[0], "type": "MonoCut"}
    return {**facts, "recording": recording, "supervisions": supervisions}


def test_shar_pairs_each_shard_of_cuts_with_its_tars(tmp_path):
    for number, suffix in enumerate(("flac", "wav")):
        name, audio = f"cut.{number}", write_ramp(tmp_path / f"x.{suffix}", 16000)
        entry = cut(name, "", channels=[3])
        entry["custom"] = {"clean": entry["recording"], "mood": "glad"}
        for field in "recording", "clean":
            members = {f"{name}.{suffix}": audio, f"{name}.json": write(tmp_path / "x.json", "{}")}
            write_tar(tmp_path / f"shar/{field}.00000{number}.tar", members)
        (tmp_path / f"shar/cuts.00000{number}.jsonl.gz").write_bytes(gzip.compress(json_lines([entry]).encode()))
    for source in tmp_path / "shar", tmp_path / "shar/cuts.*.jsonl.gz":
        catalog = scan(source)
        assert [(item["text"], item["mood"]) for item in catalog] == [("cut.0", "glad"), ("cut.1", "glad")]
        for item in catalog:
            np.testing.assert_array_equal(samples(item), ramp(16000))
            np.testing.assert_array_equal(samples(item, source="clean"), ramp(16000))
    (tmp_path / "shar/recording.000001.tar").unlink()
    with pytest.raises(ManifestError, match=r"cuts.000001.jsonl.gz: .*recording.000001.tar.*root="):
        scan(tmp_path / "shar")


def test_a_lhotse_cut_takes_one_channel_and_keeps_its_supervisions(tmp_path):
    write_stereo(tmp_path / "s.wav")
    entry = {**cut("c", "s.wav", channels=[4, 5]), "channel": 5}
    entry["supervisions"] = [
        {"id": "1", "start": 0.0, "duration": 0.4, "text": "hi", "speaker": "ann"},
        {"id": "2", "start": 0.5, "duration": 0.5, "text": "ho", "speaker": "bo", "custom": {"loud": True}},
    ]
    (item,) = scan(write(tmp_path / "cuts.jsonl", json_lines([entry])))
    assert item["supervisions"] == entry["supervisions"] and item["text"] == "hi ho"
    np.testing.assert_array_equal(samples(item), -ramp(16000))


def test_lhotse_resampling_is_left_to_the_recipe_and_speed_is_applied(tmp_path):
    tone = np.sin(2 * np.pi * 400 * np.arange(16000) / 16000) / 2
    soundfile.write(tmp_path / "t.wav", tone, 16000)
    down = {"name": "Resample", "kwargs": {"source_sampling_rate": 16000, "target_sampling_rate": 8000}}
    resampled = cut("r", "t.wav", sampling_rate=8000, num_samples=8000, transforms=[down])
    faster = cut("f", "t.wav", num_samples=12800, transforms=[{"name": "Speed", "kwargs": {"factor": 1.25}}])
    manifest = write(tmp_path / "cuts.jsonl", json_lines([resampled, {**faster, "duration": 0.8}]))
    batch = next(iter(Loader(manifest, Sample(audio=Audio(8000)), batch_size=2, shuffle=False, on_error="raise")))
    assert batch["audio_lengths"].tolist() == [8000, 6400]
    assert np.abs(np.fft.rfft(batch["audio"])).argmax(axis=1).tolist() == [400, 500]
    up = {"name": "Resample", "kwargs": {"source_sampling_rate": 8000, "target_sampling_rate": 16000}}
    with pytest.raises(ManifestError, match=r"line 1: .*down and up again"):
        scan(write(manifest, json_lines([cut("n", "t.wav", transforms=[down, up])])))


@pytest.mark.parametrize(
    ("command", "segment", "sign"),
    [
        ("flac -c -d -s my.flac |", "u r 0.25 1.2 1", -1),
        ("/usr/bin/flac --decode -cs 'my.flac'|", "u r 0.25 -1 0", 1),
        ("/kaldi/tools/sph2pipe -f wav -p -c 2 my.sph |", "u r 0.25 1", -1),
        ("sph2pipe -f wav -c 2 my.sph |", "u r 0.25 1 0", -1),
    ],
)
def test_kaldi_decoders_are_read_as_their_files_with_their_channels(tmp_path, command, segment, sign):
    write_stereo(tmp_path / "my.flac")
    write_stereo(tmp_path / "my.sph", format="NIST")
    write(tmp_path / "wav.scp", f"r {command}\n")
    write(tmp_path / "segments", segment + "\n")
    np.testing.assert_array_equal(samples(scan(tmp_path)[0]), sign * ramp(16000)[4000:])


@pytest.mark.parametrize(
    "command",
    [
        "flac -c -d -s --skip=80 a.flac |",
        "flac -c -d -s a.flac | sox - -t wav - speed 0.9 |",
        "sph2pipe -f wav -t 1:2 a.sph |",
        "flac -cds $DATA/a.flac |",
    ],
)
def test_a_kaldi_command_that_does_more_than_decode_is_refused(tmp_path, command):
    with pytest.raises(ManifestError, match="line 1: commands are never run"):
        scan(write(tmp_path / "wav.scp", f"r {command}\n"))


@pytest.mark.parametrize(
    ("name", "text", "first", "stop"),
    [
        ("m.json", '{"x": {"wav": "{data_root}/b.wav", "length": 1.25, "words": "hi", "spk_id": "s"}}', 0, 20000),
        (
            "m.json",
            '{"x": {"wav": {"file": "{data_root}/b.wav", "start": 80, "stop": 960}, "wrd": "hi", "spk_id": "s"}}',
            80,
            960,
        ),
        ("m.csv", "ID,duration,wav,spk_id,wrd\nx,9.0,$data_root/b.wav,s,hi\n", 0, 20000),
        ("m.csv", "ID,duration,wav,start,stop,spk_id,wrd\nx,1.25,b.wav,4000,12000,s,hi\n", 4000, 12000),
        ("m.csv", "ID,duration,wav,start,stop,spk_id,wrd\nx,1,b.wav,0,1,s,hi\n", 0, 16000),
        (
            "m.csv",
            "ID, duration, wav, wav_opts, spk_id, wrd\nx, 1, $data_folder/b.wav, start:16 stop:96, s, hi\n",
            16,
            96,
        ),
    ],
)
def test_speechbrain_placeholders_stand_for_root_and_its_spans_count_samples(recordings, name, text, first, stop):
    manifest = write(recordings.parent / "lists" / name, text)
    (item,) = scan(manifest, root=recordings)
    assert (item["id"], item["text"], item["speaker"]) == ("x", "hi", "s")
    np.testing.assert_array_equal(samples(item), ramp(20000)[first:stop])
    np.testing.assert_array_equal(samples(check(manifest, root=recordings).catalog[0]), ramp(20000)[first:stop])


def test_speechbrain_separation_has_its_sources_as_second_media(recordings):
    manifest = write(recordings / "m.csv", "ID,duration,mix_wav,s1_wav\n0,1.0,$data_root/b.wav,$data_root/a.wav\n")
    (item,) = scan(manifest)
    assert [len(samples(item, source=name)) for name in ("path", "mix_wav", "s1_wav")] == [20000, 20000, 8000]


def test_a_downloaded_subset_of_gigaspeech_leaves_out_the_rest_at_the_start(tmp_path, probes):
    segment = {"begin_time": 0, "end_time": 0.5, "text_tn": "HI"}
    audios = [{"path": f"audio/{number}.wav", "segments": [segment] * 2} for number in range(100)]
    write(tmp_path / "data/GigaSpeech.json", json.dumps({"audios": audios}))
    for number in range(1, 100, 2):
        write_ramp(tmp_path / f"data/audio/{number}.wav", 16000)
    catalog = scan(tmp_path)  # the folder above it
    assert column(catalog, "error") == ["no such file", "no such file", None, None] * 50
    assert len(probes) <= 16 and catalog[2]["text"] == "HI"


def test_a_corpus_does_not_stand_for_a_folder_that_holds_other_audio(tmp_path):
    write(tmp_path / "data/GigaSpeech.json", gigaspeech(3))
    write_ramp(tmp_path / "data 2/a.wav", 16000)
    assert column(scan(tmp_path), "path") == [f"{tmp_path}/data 2/a.wav"]


def test_shar_may_be_unsharded_and_its_custom_recordings_of_any_length(tmp_path):
    entry = cut("a", "")
    entry["custom"] = {"reply": entry["recording"]}
    write(tmp_path / "shar/cuts.jsonl", json_lines([entry]))
    for field, length in ("recording", 16000), ("reply", 40000):
        write_tar(tmp_path / f"shar/{field}.tar", {"a.wav": write_ramp(tmp_path / "x.wav", length)})
    write_tar(tmp_path / "all.tar", {"shar": tmp_path / "shar"})
    for source in "shar", "all.tar":
        (item,) = scan(tmp_path / source)
        assert item["text"] == "a"
        np.testing.assert_array_equal(samples(item, source="reply"), ramp(40000))


def test_speechbrain_reads_second_media_that_have_the_rows_span(recordings):
    def part(name, start):
        return {"file": "{data_root}/" + name, "start": start, "stop": start + 4000}

    entry = {"noisy_wav": part("a.wav", 1000), "clean_wav": part("b.wav", 1000), "other_wav": part("b.wav", 0)}
    (item,) = scan(write(recordings / "train.json", json.dumps({"x": entry})))
    np.testing.assert_array_equal(samples(item, source="clean_wav"), ramp(5000)[1000:])
    with pytest.raises(ValueError, match="holds no paths"):
        item.read_audio(source="other_wav")


def test_small_whole_numbers_beside_a_placeholder_are_seconds(recordings):
    rows = [{"wav": "$data_root/sub/c.flac", "start": 1, "stop": 2}]
    (item,) = scan(write(recordings / "train.jsonl", json_lines(rows)))
    np.testing.assert_array_equal(samples(item), ramp(32000)[16000:])


def test_a_speaker_in_the_second_field_is_not_taken_for_lj_speechs_text(tmp_path):
    for name in "ab":
        write_ramp(tmp_path / f"wavs/{name}.wav", 100)
    manifest = write(tmp_path / "metadata.csv", "a|ann|Good day.\nb|ann|Good night.\n")
    with pytest.raises(ManifestError, match=r"may be a speaker.*format='ljspeech'"):
        scan(manifest)
    catalog = scan(manifest, format="ljspeech", rename={"text": "speaker", "normalized_text": "text"})
    assert (catalog[1]["speaker"], catalog[1]["text"]) == ("ann", "Good night.")
