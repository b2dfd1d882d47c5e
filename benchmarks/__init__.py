"""Measures avfeed beside plain loaders and peers. Run `python -m benchmarks --help`."""
