"""Fills batches from audio files, and copies them to a device."""
