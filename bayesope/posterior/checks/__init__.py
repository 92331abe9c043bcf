"""What could be wrong with a fit, and how far it could move the answer."""
