"""Target shares from one classifier and some labels, beside QuaPy."""
