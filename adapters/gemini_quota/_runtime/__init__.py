"""The process: its clock, threads, forks and optional packages."""
