"""Helpers that know nothing about media: errors, argument checks, formatting, memory, timing and parallelism."""
