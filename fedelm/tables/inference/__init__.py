"""From a site's values to a description, and from the descriptions to one schema."""
