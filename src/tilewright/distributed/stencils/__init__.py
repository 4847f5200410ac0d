"""Stencils on distributed arrays, over any transport and any local back end.

Each rank treats its block as a grid of its own, while its halos travel. That goes wrong only in a *rim* along the
cuts, one reach wider with each step. The rim is then computed again from small *windows* onto the whole grid.

`calls` checks a call on all ranks, `parts` finds the rims and windows, `forms` tells a kernel where a window lies,
`halos` fills the windows, and `rounds` does the work.
"""
