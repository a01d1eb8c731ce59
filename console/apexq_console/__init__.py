"""The `apexq` command."""
