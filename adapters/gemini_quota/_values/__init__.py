"""Frozen values that every other folder shares."""
