"""What a table's columns mean: their roles, the policies, and the values that they may hold."""
