"""Train one Extreme Learning Machine across sites that may not pool their rows."""
