"""The table of items: scanning, manifest readers, opening packs, mapping over slices."""
