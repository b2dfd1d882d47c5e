"""Runs a plan with a recipe: worker threads and processes, buffers, failures, saved state and device copies."""
