"""Estimates pi as the integral of 4 / (1 + x * x) from 0 to 1, with a kernel that Numba compiles."""
import platform

import numpy
from numba import cuda, float64
from tabulate import tabulate

STEPS = 1 << 20


def integrate(areas: numpy.ndarray) -> None:
    step = cuda.grid(1)
    x = (step + 0.5) / STEPS
    areas[step] = 4 / (1 + x * x) / STEPS


ptx, _ = cuda.compile_ptx(integrate, (float64[:],), cc=(6, 0))
rows = [("Python", platform.python_version()), ("Compiler", ptx.splitlines()[4].strip("/ "))]
if cuda.is_available():
    result = numpy.zeros(STEPS)
    cuda.jit(integrate)[STEPS // 256, 256](result)
    rows.append(("pi", f"{result.sum():.9f}"))
else:
    rows.append(("pi", "not computed, since there is no GPU"))
print(tabulate(rows))
