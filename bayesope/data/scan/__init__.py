"""From one table's rows to its sums: give columns roles, check values, group and add."""
