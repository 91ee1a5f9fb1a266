"""The field's standard benchmarks. Each file stands alone, to be copied."""
