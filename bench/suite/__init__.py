"""The benchmark suite that bench/run drives."""
