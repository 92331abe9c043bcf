"""What each chart shows, and its drawing in matplotlib. The report draws its own in HTML."""
