"""Solve Poisson's equation on the unit square by Jacobi iteration, and compare with the analytic solution.

python examples/poisson.py [points a side]        # draws poisson.png, with Matplotlib
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import tilewright as tw


@tw.stencil
def jacobi(new, old, f, h):
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1] - h * h * f[0, 0])
    return tw.max(abs(new[0, 0] - old[0, 0]) * 4 / (h * h))  # the largest of |laplacian(old) - f|


n = int(sys.argv[1]) if len(sys.argv) > 1 else 256
h = 1 / (n - 1)
y, x = np.mgrid[0:n, 0:n] * h
bumps = np.sin(3 * np.pi * x) * np.sin(2 * np.pi * y)
exact, f = bumps + x * x - y * y, -13 * np.pi**2 * bumps

start = exact.copy()  # the border stays as it is given
start[1:-1, 1:-1] = 0
result = jacobi.iterate(start, f=f, h=h, steps=20 * n * n, tol=1e-6, check_every=500)

error = np.abs(result.grid - exact).max()
print(f"{result.steps} steps, largest error {error:.2e}")
if not (result.converged and error < 7 * h * h):  # the scheme's own error is 6.1 h^2
    sys.exit("the solution is wrong")

figure = Figure((9, 3.8), layout="constrained")
for axes, title, values in zip(
    figure.subplots(1, 2), ("Jacobi's solution", "Error"), (result.grid, result.grid - exact), strict=True
):
    figure.colorbar(axes.imshow(values, cmap="RdBu_r", origin="lower", extent=(0, 1, 0, 1)))
    axes.set(title=title, xlabel="x", ylabel="y")
figure.savefig("poisson.png")
