"""Timings against other libraries. Run `python -m benchmarks.headline`, `.wide` or `.commands` when idle."""
