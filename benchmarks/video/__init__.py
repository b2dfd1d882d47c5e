"""Video jobs from a cold start, with keyframes and from packs, beside peers that are given the same frames."""
