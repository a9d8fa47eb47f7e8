"""Transforms, encodings and partitions: everything between a vector and its code."""
