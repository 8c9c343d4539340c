"""Methods that modify, select or track the labels of another step."""
