"""The subcommands of `apexq`."""
