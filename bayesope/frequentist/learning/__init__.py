"""Learn a policy from a log, and keep it for use on new contexts."""
