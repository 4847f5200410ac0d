"""Checks as batch jobs. Each scheduler is a small subclass of `base.Scheduler`, listed in `choice`."""
