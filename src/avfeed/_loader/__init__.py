"""Run a plan with a recipe: threads, processes, buffers, failures, state, device."""
