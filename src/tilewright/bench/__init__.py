"""The workloads that `tilewright bench` times and verifies. `tilewright check` runs some of them too."""
