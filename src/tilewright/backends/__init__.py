"""Where products and stencils run. `registry` lists the back ends, and `protocol` says what each provides."""
