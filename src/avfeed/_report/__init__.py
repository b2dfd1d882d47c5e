"""Check, preview and profile, as data, text and HTML."""
