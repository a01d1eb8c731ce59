"""Where apexq meets other libraries."""
