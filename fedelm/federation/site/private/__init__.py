"""A site under differential privacy. `mechanism` bounds each row and adds the noise, whatever is asked."""
