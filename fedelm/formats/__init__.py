"""The stored files: one versioned record for each. Nothing here knows a working class."""
