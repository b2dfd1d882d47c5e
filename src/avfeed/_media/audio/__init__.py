"""Reads audio files and the audio streams of videos.

`files.py` is the entry point, and chooses a reader by the file's first bytes. WAV, FLAC and the formats of libsndfile
need only their headers. Other formats are first indexed packet by packet (`indexing.py`), and then read by byte range
(`packet_reader.py`). A "flaw" is a defect that leaves the audio readable; `avfeed check` reports it.
"""
