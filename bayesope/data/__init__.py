"""Read, validate and reduce tables to cell statistics: the only code that knows an engine."""
