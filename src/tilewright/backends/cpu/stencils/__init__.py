"""Stencils on the CPU.

`formula` turns a form's nodes into vector code, and `access` its loads and stores. `kernel` runs them over one box of
points. `driver` walks the boxes of many steps in an order that stays in the caches, with the sizes that `plan` chooses.
`launch` is the back end that the front end calls.
"""
