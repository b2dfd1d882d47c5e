"""Bytes at an address: file, archive member, byte range, object store; the cache folder."""
