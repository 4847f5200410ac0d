"""Follow a pulse under the wave equation on a periodic square, and compare with its Fourier series.

python examples/wave_equation.py [points a side]        # draws wave_equation.png, with Matplotlib
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import tilewright as tw


@tw.stencil(mode="wrap")
def wave(new, now, before, courant):
    laplacian = now[-1, 0] + now[1, 0] + now[0, -1] + now[0, 1] - 4 * now[0, 0]
    new[0, 0] = 2 * now[0, 0] - before[0, 0] + courant**2 * laplacian


n = int(sys.argv[1]) if len(sys.argv) > 1 else 512
courant = 0.5
dt, steps = courant / n, n // 2
y, x = np.mgrid[0:n, 0:n] / n
pulse = np.exp(-((x - 0.4) ** 2 + (y - 0.45) ** 2) / 0.04**2)
frequencies = 2 * np.pi * n * np.hypot(*np.ix_(np.fft.fftfreq(n), np.fft.fftfreq(n)))


def exact(t):
    """The pulse starts at rest, so each of its modes goes as a cosine."""
    return np.fft.ifft2(np.fft.fft2(pulse) * np.cos(frequencies * t)).real


figure = Figure((11, 3.6), layout="constrained")
grids = pulse, exact(-dt)
for part, axes in enumerate(figure.subplots(1, 3), start=1):
    grids, t = wave.iterate(*grids, courant=courant, steps=steps).grids, part * steps * dt
    error = np.abs(grids[0] - exact(t)).max()
    print(f"t = {t:.2f}: largest error {error:.2e}")
    if not error < 600 * t / n**2:  # the scheme is of second order, and its error grows with time
        sys.exit("the solution is wrong")
    image = axes.imshow(grids[0], cmap="RdBu_r", vmin=-0.13, vmax=0.13, origin="lower", extent=(0, 1, 0, 1))
    axes.set(title=f"t = {t:.2f}", xlabel="x", ylabel="y")
figure.colorbar(image)
figure.savefig("wave_equation.png")
