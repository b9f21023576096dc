"""From a cell's text to its value."""
