"""Methods that grow, split and merge connected regions."""
