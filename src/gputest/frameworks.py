#!/usr/bin/env python3
"""Checks a framework: `NAME import` needs no GPU, and `NAME compute` holds the GPU's numbers to Python's own."""
import importlib
import os
import sys
from types import ModuleType
from typing import List, NoReturn

SIZE = 64
# Small whole numbers are exact in every precision that a GPU may choose.
A = [[float((3 * row + column) % 7 - 3) for column in range(SIZE)] for row in range(SIZE)]
B = [[float((row + 2 * column) % 5 - 2) for column in range(SIZE)] for row in range(SIZE)]
PRODUCT = [[sum(a * b for a, b in zip(row, column)) for column in zip(*B)] for row in A]


def expect(what: str, found: List[float], expected: List[float]) -> None:
    if len(found) != len(expected) or not all(abs(a - b) < 0.01 for a, b in zip(found, expected)):
        sys.exit(f"FAILED: {what} gave wrong numbers")
    print(f"{what} is right")


def waive(why: str) -> NoReturn:
    print(f"WAIVED: {why}")
    sys.exit()


def with_torch(torch: ModuleType) -> None:
    if torch.version.cuda is None:
        waive("this torch is built without CUDA")
    a, b = (torch.tensor(matrix, device="cuda") for matrix in (A, B))
    expect("a matrix product", (a @ b).flatten().tolist(), sum(PRODUCT, []))
    if torch.backends.cudnn.is_available():
        window = [(down, right) for down in range(3) for right in range(3)]
        corners = [(row, column) for row in range(SIZE - 2) for column in range(SIZE - 2)]
        sums = [sum(A[row + down][column + right] * B[down][right] for down, right in window) for row, column in corners]
        image, weights = a[None, None], b[None, None, :3, :3].contiguous()
        result = torch.cudnn_convolution(image, weights, (0, 0), (1, 1), (1, 1), 1, False, True, False)
        expect("cuDNN's convolution", result.flatten().tolist(), sums)


def with_cupy(cupy: ModuleType) -> None:
    source = 'extern "C" __global__ void square(float *values) { values[threadIdx.x] *= values[threadIdx.x]; }'
    values = cupy.array(A[0], dtype="float32")
    cupy.RawKernel(source, "square")((1,), (SIZE,), (values,))
    expect("a compiled kernel", values.tolist(), [value * value for value in A[0]])


def with_jax(jax: ModuleType) -> None:
    from importlib.metadata import distributions

    if not any("cuda" in package.name for package in distributions() if (package.name or "").startswith("jax")):
        waive("this JAX has no CUDA plug-in")
    a, b = (jax.device_put(jax.numpy.array(matrix), jax.devices("cuda")[0]) for matrix in (A, B))
    expect("a matrix product", (a @ b).flatten().tolist(), sum(PRODUCT, []))


name, task = sys.argv[1:]
# The image's user may have no home, and others may be using the card.
os.environ.update(CUPY_CACHE_IN_MEMORY="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
framework = importlib.import_module(name)
if task == "compute":
    {"torch": with_torch, "cupy": with_cupy, "jax": with_jax}[name](framework)
    print("PASSED")
else:
    if name == "cupy":
        # CuPy compiles every kernel with NVRTC, but loads that library only for the first one.
        framework.cuda.nvrtc.getVersion()
    print(framework.__version__)
