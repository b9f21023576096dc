"""A site's own affairs: its policy, its audit log and what it stores."""
