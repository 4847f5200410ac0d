"""Work that the commands run: benchmarks and matrix files."""
