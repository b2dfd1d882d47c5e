"""Video files and frame folders."""
