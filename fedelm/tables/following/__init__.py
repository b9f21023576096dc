"""Files that grow: which of their rows are new, through renames, rotations, copies and torn lines."""
