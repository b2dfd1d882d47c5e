"""Rows of audio files as waveforms: many in one native call, and the others one by one."""
