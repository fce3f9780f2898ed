"""The text that people read: advice, log lines and event lines."""
