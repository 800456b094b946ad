"""Estimates pi from the midpoints of a quarter circle, with a kernel that CuPy compiles."""
import cupy

STEPS = 10_000_000

height = cupy.ElementwiseKernel(
    "float64 width", "float64 y", "double x = (i + 0.5) * width; y = sqrt(1 - x * x);", "height"
)
print(f"{4 * float(height(1 / STEPS, size=STEPS).sum()) / STEPS:.6f}")
