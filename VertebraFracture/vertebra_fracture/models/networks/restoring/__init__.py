"""The built-in network, which reconstructs a vertebra's current shape and its shape before a collapse."""
