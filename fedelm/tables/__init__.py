"""From files to Arrow batches, to an agreed schema, to numeric matrices."""
