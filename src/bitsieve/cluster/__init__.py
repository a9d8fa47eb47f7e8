"""Sharded build and search on Ray."""
