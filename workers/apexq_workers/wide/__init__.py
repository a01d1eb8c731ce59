"""The worker that runs many steps at once in one process, for `--threads`."""
