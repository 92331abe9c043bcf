"""The default model: the independent fit, with the errors that mappers share."""
