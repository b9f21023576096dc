"""What validation holds out at a site: rows, groups, twins or stretches of time."""
