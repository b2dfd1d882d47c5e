"""One module a task, each with a list `WORKLOADS`."""
