"""Tables under differential privacy: the dictionary alone says what they hold, and no cell is an error."""
