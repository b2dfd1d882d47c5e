"""Bytes to arrays: video, audio and images; probing and packet indexes."""
