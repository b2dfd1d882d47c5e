"""Work done once, before training: writing packs and tokenising."""
