"""Searching one commit: filter, route, scan, rescore."""
