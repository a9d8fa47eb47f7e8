"""Benchmarks of bitsieve against its peers. Start with `python -m benchmarks --help`."""
