"""From labels as they were written to intents, further outputs and pooled strays."""
