"""How a table's rows become decisions and weights, ahead of the one valuation."""
