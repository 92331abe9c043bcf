"""What a result keeps: its summary, its provenance, its ArviZ groups and their files."""
