"""The default model: dependent mappers, shared error and drift."""
