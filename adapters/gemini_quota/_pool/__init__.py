"""This process's side of a pool: its waiting calls, its requests in flight, and the store."""
