"""What an OpenCL device allows, as plain data for the plans."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    is_cpu: bool
    compute_units: int
    vector_bytes: int  # of a native register
    work_group: int  # work-items in one group
    work_items: tuple[int, ...]  # the same, along each axis
    local_bytes: int  # that a kernel may declare
    allocation_bytes: int  # in one buffer
    memory_bytes: int
    float64: bool
    shares_host_memory: bool
