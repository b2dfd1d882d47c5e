"""Waveforms from audio files: a whole batch in one native call, and other rows one by one."""
