"""`tilewright check`: a suite becomes a plan of results, which child processes measure and verify in rounds."""
