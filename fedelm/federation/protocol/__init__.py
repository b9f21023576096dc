"""What both parties share: the catalogue of requests, the wire, exact sums and masks."""
