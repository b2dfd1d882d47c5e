"""Reads the audio files of a batch as waveforms: most rows in one C call, and the rest one by one in Python."""
