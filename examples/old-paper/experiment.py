"""Estimates pi as the integral of 4 / (1 + x * x) from 0 to 1, with code that Numba compiles."""
import platform

import numba
import numpy
from numba import cuda
from tabulate import tabulate

STEPS = 1 << 20


def area(step: float) -> float:
    x = (step + 0.5) / STEPS
    return 4 / (1 + x * x) / STEPS


target = "cuda" if cuda.is_available() else "cpu"
areas = numba.vectorize(["float64(float64)"], target=target)(area)(numpy.arange(STEPS, dtype=float))
nvvm = "{}.{}".format(*cuda.cudadrv.nvvm.NVVM().get_version())
print(tabulate([("Python", platform.python_version()), ("NVVM", nvvm), (f"pi on {target}", f"{areas.sum():.9f}")]))
