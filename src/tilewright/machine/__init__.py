"""What this machine has: instruction sets, caches, usable cores and memory."""
