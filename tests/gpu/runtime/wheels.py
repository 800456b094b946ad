"""Compares an old framework with NumPy on a matrix product, an FFT and a convolution.

Usage: wheels.py cupy|tensorflow, with cupy-cuda92 9.6.0 or tensorflow-gpu 1.15.5 on Python 3.7.
"""

import sys
from typing import Any, List

import numpy as np

random = np.random.RandomState(26)
A, B = random.randn(2, 1024, 1024).astype("f")
SIGNAL = (A + 1j * B).astype("F")
IMAGES, FILTERS = random.randn(8, 32, 34, 34).astype("f"), random.randn(16, 32, 3, 3).astype("f")


def with_numpy() -> List[Any]:
    windows = [(IMAGES[:, :, y : y + 32, x : x + 32], FILTERS[:, :, y, x]) for y in range(3) for x in range(3)]
    convolved = sum(np.einsum("nchw,kc->nkhw", window.astype("d"), taps) for window, taps in windows)
    return [A.astype("d") @ B, np.fft.fft(SIGNAL), convolved]


def with_cupy() -> List[Any]:
    import cupy
    from cupy import cudnn

    a, b, signal, images, filters = map(cupy.asarray, [A, B, SIGNAL, IMAGES, FILTERS])
    convolved = cupy.empty((8, 16, 32, 32), "f")
    options = {"auto_tune": False, "tensor_core": "never"}
    cudnn.convolution_forward(images, filters, None, convolved, (0, 0), (1, 1), (1, 1), 1, **options)
    return [result.get() for result in [a @ b, cupy.fft.fft(signal), convolved]]


def with_tensorflow() -> List[Any]:
    import tensorflow as tf

    inputs = [A, B, SIGNAL, IMAGES, FILTERS.transpose(2, 3, 1, 0)]
    # Constants would be folded on the CPU. Without soft placement, a missing GPU is an error.
    with tf.device("/gpu:0"):
        a, b, signal, images, filters = places = [tf.placeholder(value.dtype, value.shape) for value in inputs]
        convolved = tf.nn.conv2d(images, filters, [1, 1, 1, 1], "VALID", data_format="NCHW")
        results = [tf.matmul(a, b), tf.signal.fft(signal), convolved]
    return list(tf.Session().run(results, dict(zip(places, inputs))))


found = {"cupy": with_cupy, "tensorflow": with_tensorflow}[sys.argv[1]]()
errors = [abs(ours - right).max() / abs(right).max() for ours, right in zip(found, with_numpy())]
for name, error in zip(["product", "FFT", "convolution"], errors):
    print(f"{name}: relative error {error:.1e}")
# TF32 gives errors above 1e-4.
sys.exit(not all(error < 3e-5 for error in errors))
