"""The format of packs: each part's writer and reader, and the checksums."""
