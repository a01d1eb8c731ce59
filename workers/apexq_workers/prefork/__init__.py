"""The worker whose processes each run one step at a time. The Harness uses it too."""
