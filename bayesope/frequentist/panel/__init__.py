"""Apply the estimators and bounds to a reduced log, for a review to show."""
