"""Runs one step, on whichever kind of worker has claimed it."""
