"""The files of an index: a catalog, which is the only commit point, and the immutable files that it names."""
