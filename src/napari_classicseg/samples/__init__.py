"""Images to try the methods on, all offline."""
