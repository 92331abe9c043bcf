"""The result record, its verdict, plots and report, and saving and loading it."""
