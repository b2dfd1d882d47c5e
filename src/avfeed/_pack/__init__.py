"""Reading packs: the format, its checksums and packed videos."""
