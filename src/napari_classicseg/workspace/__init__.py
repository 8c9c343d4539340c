"""The editing model of the docks: steps, annotations, results and undo. It imports no GUI."""
