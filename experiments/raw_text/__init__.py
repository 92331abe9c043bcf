"""Reviews from raw text and a few labelled examples, against a known truth."""
