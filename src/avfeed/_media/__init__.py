"""Decodes video, audio and images to arrays, probes their metadata, and builds packet indexes."""
