"""Studies of --time, --sequential and backtests."""
