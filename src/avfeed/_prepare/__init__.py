"""Preparation that runs once, before training: packing and tokenizing."""
