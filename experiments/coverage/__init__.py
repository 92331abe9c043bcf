"""Coverage of the independent model's intervals on simulated logs. See README.md here."""
