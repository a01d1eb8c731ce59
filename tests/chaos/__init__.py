"""A mixed load on real processes under seeded faults, and a checker. Run it with `make chaos`."""
