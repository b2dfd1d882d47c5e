import csv
import gzip
import json

import pytest

from avfeed import ManifestError, scan
from avfeed._scan.manifests import json_entries
from avfeed._scan.manifests import text as text_files
from tests.scan.corpus import column, json_lines, write

CSV = 'path,offset,duration,text,speaker,score\na.wav,0.1,0.25,"café, ""noir""",007,1.5\nb.wav,0,1.125,two,12,2\n'
ENTRIES = [{"path": "a.wav", "text": "café"}, {"path": "b.wav", "text": "two"}]
CLEAN = {
    "m.csv": CSV,
    "m.tsv": ".\na.wav\t8000\nb.wav\t20000\n",
    "m.txt": "a.wav\nb.wav\n",
    "m.json": json.dumps(ENTRIES, indent=1, ensure_ascii=False),
    "m.jsonl": json_lines(ENTRIES),
    "wav.scp": "001 a.wav\n002 b.wav\n",
}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "spare spaces": lambda text: text.replace("\n", "  \n").replace("\t", " \t ").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def rows(path):
    return scan(path).table.to_pylist()


@pytest.mark.parametrize("name", CLEAN)
def test_any_way_of_saving_gives_the_clean_result(recordings, name):
    expected = rows(write(recordings / name, CLEAN[name]))
    assert len(expected) == 2 and not expected[0]["error"]
    for way, save in SAVED.items():
        (recordings / name).write_bytes(save(CLEAN[name]))
        assert rows(recordings / name) == expected, way


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "m.csv",
            'path;offset;duration;text;speaker;score\na.wav;0,1;0,25;"café, ""noir""";007;1,5\n'
            "b.wav;0;1,125;two;12;2\n",
        ),
        ("m.csv", "Clips, May\nExported by me,,,,,\n,,,,,\n" + CSV + ",,,,,\n"),
        ("m.csv", "sep=,\n" + CSV.replace("\n", ",\n")),
        ("m.csv", CSV.replace("path,offset,duration,text,speaker", "PATH , Offset,Duration , TEXT,Speaker")),
        ("m.csv", CSV.replace(",0.1,0.25,", ' , 00:00:00.1 , "0,25" , ').replace("1.125", "1.125e0")),
        ("m.tsv", "My clips\n\n.\t\na.wav\t8,000\n\t\nb.wav\t20 000\t\n"),
        ("m.tsv", '.;\n"a.wav";8000\nb.wav;"20000.0"\n'),
        ("m.tsv", ".\n# Exported: May\nMy clips\t\na.wav\t8000\nb.wav\t20000\nTotal\t28000\n"),
        ("m.tsv", CLEAN["m.tsv"] + "Total\t28000\n"),
        ("m.csv", CSV + "Total,0.1,1.375,,,3.5\n"),
        ("m.txt", "My clips\n\na.wav\nb.wav\n"),
    ],
)
def test_what_spreadsheets_write_gives_the_clean_result(recordings, name, text):
    expected = rows(write(recordings / name, CLEAN[name]))
    assert rows(write(recordings / name, text)) == expected


def test_ids_stay_text_and_numbers_become_numbers(recordings):
    catalog = scan(write(recordings / "m.csv", CSV))
    assert column(catalog, "speaker") == ["007", "12"] and column(catalog, "score") == [1.5, 2]
    assert column(catalog, "text") == ['café, "noir"', "two"]


@pytest.mark.parametrize("row", [',"1,234.5"', ";1.234,5", ";1 234,5"])
def test_grouped_digits_are_read_where_the_decimal_mark_settles_them(recordings, row):
    assert scan(write(recordings / "m.csv", f"path{row[0]}score\na.wav{row}\n"))[0]["score"] == 1234.5


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "#N/A", "NaN", "NULL"])
def test_a_gap_among_numbers_does_not_turn_them_into_text(recordings, gap):
    catalog = scan(write(recordings / "m.csv", f"path,label,region\na.wav,3,EU\nb.wav,{gap},NA\n"))
    assert column(catalog, "label") == [3, None] and column(catalog, "region") == ["EU", "NA"]


def test_words_do_not_pass_for_probed_numbers(recordings):
    item = scan(write(recordings / "m.csv", "path,duration,channels\na.wav,0.5,mono\n"))[0]
    assert item["stated_channels"] == "mono" and "channels" not in item


def test_a_lone_quote_in_a_tsv_swallows_no_rows(recordings):
    catalog = scan(write(recordings / "m.tsv", 'path\tsentence\na.wav\t"Go on\nb.wav\tand stop"\n'))
    assert column(catalog, "text") == ['"Go on', 'and stop"']


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.csv", b'path,duration\na.wav,1\n\nb.wav,"1,250"\n', "line 4: duration '1,250' could be 1250 or 1.250"),
        ("m.csv", b"path;num_samples\na.wav;8.000\n", "line 2: num_samples '8.000' could be"),
        ("m.csv", b"path,duration\na.wav,0,5\n", "line 2: expected 2 fields"),
        ("m.csv", b"path,duration\na.wav,long\n", "line 2: expected seconds for duration, got 'long'"),
        ("m.csv", b"path,offset\na.wav,-1\n", "line 2: -1 is not a possible offset"),
        ("m.csv", b"path,start,stop,duration\na.wav,0,8000,0.5\n", "line 2: from start to end"),
        ("m.csv", b'path,text\na.wav,"two\nlines"\n,none\n', "line 4: this item has no path"),
        ("m.csv", b'path,text\na.wav,"open\nb.wav,x\n', "line 2: "),
        ("m.csv", b"path,text,Text\n", "line 1: two columns"),
        ("m.csv", b"path,text\n", "lists no items"),
        ("m.csv", b"a.wav,hello\nb.wav,there\n", "line 1: expected a header"),
        ("m.csv", b"path,text\na.wav,caf\xe9\n", "line 2: byte 0xe9 is not UTF-8"),
        ("m.jsonl", b'{"path": "a.wav"}\n\n{"path": "b.w', "line 3: not valid JSON"),
        ("m.tsv", b"audio\nclips\na.wav\t8000\n", "line 2: the root folder could be 'audio' or 'clips'"),
        ("m.jsonl", b'{"path": "a.wav"}\n[1]\n', "line 2: expected a JSON object"),
        ("m.json", b'[\n{"path": "a.wav"},\n]', "line [23]: not valid JSON"),
        ("m.json", b'[{"path": "a.wav"}, {"text": "x"}]', "entry 2: this item has no path"),
        ("m.json", b"[" * 100_000, "nests too deep"),
        ("m.xlsx", b"PK\3\4", "workbook"),
        ("m.bin", bytes(range(128)), "not text"),
        ("m.csv.gz", gzip.compress(CSV.encode())[:-12], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_or_ambiguous_names_file_line_and_cause(recordings, name, data, message):
    (recordings / name).write_bytes(data)
    with pytest.raises(ManifestError, match=f"{name}.*{message}"):
        scan(recordings / name)


@pytest.mark.parametrize("name", ["m.csv", "m.tsv", "m.txt", "m.jsonl", "wav.scp"])
def test_an_endless_line_is_refused(recordings, name):
    with pytest.raises(ManifestError, match=r"line [34]: longer than 16 MiB"):
        scan(write(recordings / name, CLEAN[name] + "x" * (17 << 20)))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", CLEAN)
def test_utf_16_without_a_bom_is_refused_by_name(recordings, name, encoding):
    (recordings / name).write_bytes(CLEAN[name].replace("é", "e").encode(encoding))
    with pytest.raises(ManifestError, match=f"{name}, line 1: .*UTF-16 without a byte-order mark; save .* as UTF-8"):
        scan(recordings / name)
    (recordings / name).write_bytes(("é" + CLEAN[name]).encode(encoding))
    with pytest.raises(ManifestError, match=f"{name}, line 1: .*save the file as UTF-8"):
        scan(recordings / name)


def test_a_long_field_is_read_without_changing_the_limit_of_the_csv_module(recordings):
    text = "x" * (1 << 20)
    before = csv.field_size_limit(1000)
    try:
        assert column(scan(write(recordings / "m.csv", f"path,text\na.wav,{text}\n")), "text") == [text]
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(before)


def test_a_gzip_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "_ALWAYS_ALLOWED", 2 << 20)
    (tmp_path / "m.json.gz").write_bytes(gzip.compress(b"[{}," + b" " * (4 << 20)))
    with pytest.raises(ManifestError, match="expands to over 200 times"):
        scan(tmp_path / "m.json.gz")


def test_an_oversized_json_document_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_entries, "MAX_DOCUMENT_BYTES", 1 << 20)
    with pytest.raises(ManifestError, match=r"over 1 MiB.*JSON Lines"):
        scan(write(tmp_path / "m.json", json.dumps(ENTRIES * 20_000)))
