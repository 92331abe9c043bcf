"""From draws of the shares and sums of the rewards to draws of each policy's value."""
