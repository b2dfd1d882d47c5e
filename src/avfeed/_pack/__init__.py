"""The pack format: each part's writer and reader, side by side."""
