"""From a source to a catalog: folders, manifests and probing."""
