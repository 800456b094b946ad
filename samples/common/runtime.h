// Help for the samples that use the runtime API.
#ifndef RUNTIME_H
#define RUNTIME_H

#include <cuda_runtime.h>
#include <string.h>
#include <vector>

#include "verdict.h"

#ifdef __DEVICE_EMULATION__
#error "Device emulation runs kernels on the CPU, which proves nothing about a GPU."
#endif

#define CHECK(call) check(call, #call)

inline void check(cudaError_t error, const char *call) {
    if (error == cudaSuccess)
        return;
    // The runtime has one error for a driver that is too old and for none at all.
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (error == cudaErrorInsufficientDriver && driver == 0)
        fail("%s: error %d: no libcuda.so.1 was found", call, (int)error);
#if CUDART_VERSION >= 6050
    fail("%s: error %d (%s): %s", call, (int)error, cudaGetErrorName(error), cudaGetErrorString(error));
#else
    fail("%s: error %d: %s", call, (int)error, cudaGetErrorString(error));
#endif
}

inline cudaDeviceProp describe_device(int index) {
    cudaDeviceProp device;
    CHECK(cudaGetDeviceProperties(&device, index));
    // With no GPU, old runtimes offer the CPU under this disguise.
    if (device.major == 9999 || strstr(device.name, "Emulation"))
        fail("there is no GPU, only an emulated device");
    printf("Device %d: %s, compute capability %d.%d\n", index, device.name, device.major, device.minor);
    return device;
}

inline float *to_device(const std::vector<float> &values) {
    float *copy;
    CHECK(cudaMalloc((void **)&copy, values.size() * sizeof(float)));
    CHECK(cudaMemcpy(copy, &values[0], values.size() * sizeof(float), cudaMemcpyHostToDevice));
    return copy;
}

// The copy waits for earlier kernels, and reports their errors.
inline std::vector<float> to_host(const float *values, int count) {
    std::vector<float> copy(count);
    CHECK(cudaMemcpy(&copy[0], values, count * sizeof(float), cudaMemcpyDeviceToHost));
    return copy;
}

// Small whole numbers: their sums and products are exact in any order.
inline std::vector<float> pattern(int count, int period) {
    std::vector<float> values(count);
    for (int i = 0; i < count; i++)
        values[i] = (float)(i % period + 1);
    return values;
}

// Checks a product of square matrices that are stored row by row. Beyond 256 x 256, it checks a spread of elements.
inline void expect_product(const std::vector<float> &a, const std::vector<float> &b,
                           const std::vector<float> &product, int side) {
    for (int i = side * side - 1; i >= 0; i -= side <= 256 ? 1 : 509) {
        float sum = 0;
        for (int k = 0; k < side; k++)
            sum += a[i / side * side + k] * b[k * side + i % side];
        expect(i, product[i], sum, 0);
    }
}

#endif
