"""Files, frames and engines: the only code that knows one engine from another."""
