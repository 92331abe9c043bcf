"""The verbs, and the result that they return."""
