"""The outputs of audio files, and how they reach a device."""
