"""What people read: sentences, log lines and event lines."""
