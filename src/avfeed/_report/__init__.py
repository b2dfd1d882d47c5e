"""The tools that report on a dataset: `check`, `preview` and `bench`."""
