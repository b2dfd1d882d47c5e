"""Container formats: demuxing, timestamps and damage checks."""
