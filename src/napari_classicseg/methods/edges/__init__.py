"""Methods that follow changes in intensity."""
