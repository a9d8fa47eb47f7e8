"""A vector index 32x smaller in RAM, tuned by what your users find."""
