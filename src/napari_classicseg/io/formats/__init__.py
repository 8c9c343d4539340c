"""One public module per file format. Each defines `FORMAT` and imports its library on first use."""
