"""A summary as tables and sentences, and their printing in a terminal."""
