"""From parsed rows to the hidden layer's outputs: the encoding, and the layers."""
