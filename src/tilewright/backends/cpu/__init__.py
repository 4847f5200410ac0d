"""Matrix products on the CPU. `dispatch` is the way in; docs/architecture.md is the tour."""
