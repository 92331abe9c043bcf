"""From draws of the shift to each policy's value."""
