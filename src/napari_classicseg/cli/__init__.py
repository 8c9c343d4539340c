"""The `classicseg` command."""
