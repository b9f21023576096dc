"""From a file's bytes, or a frame, to Arrow batches."""
