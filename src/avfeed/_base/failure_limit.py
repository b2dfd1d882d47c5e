"""How many unreadable items the loader, `pack` and `tokenize` tolerate by default."""

DEFAULT_FAILURE_SHARE = 0.05
ALWAYS_TOLERATED = 10  # items, so that a few corrupt files do not stop a job on a small corpus
