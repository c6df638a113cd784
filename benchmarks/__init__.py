"""Timings beside the peers. Run `python -m benchmarks` on an idle machine."""
