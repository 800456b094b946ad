// Convolves a batch of images with cuDNN, by each forward algorithm that it offers.
#include <cudnn.h>

#include "runtime.h"

const int BATCH = 8, CHANNELS = 32, SIDE = 34, FILTER = 3, OUT = SIDE - FILTER + 1;
const int OUTPUTS = BATCH * CHANNELS * OUT * OUT, ALGORITHMS = 8;

void check(cudnnStatus_t status, const char *call) {
    if (status == CUDNN_STATUS_SUCCESS)
        return;
    // The runtime's own error, if it has one, says more.
    check(cudaGetLastError(), call);
    fail("%s: %s", call, cudnnGetErrorString(status));
}

cudnnTensorDescriptor_t images_of(int side) {
    cudnnTensorDescriptor_t images;
    CHECK(cudnnCreateTensorDescriptor(&images));
    CHECK(cudnnSetTensor4dDescriptor(images, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, BATCH, CHANNELS, side, side));
    return images;
}

float on_cpu(const std::vector<float> &images, const std::vector<float> &weights, int index) {
    int x = index % OUT, y = index / OUT % OUT, filter = index / (OUT * OUT) % CHANNELS;
    int image = index / (OUT * OUT * CHANNELS), terms = CHANNELS * FILTER * FILTER;
    float sum = 0;
    for (int i = 0; i < terms; i++) {
        int plane = image * CHANNELS + i / (FILTER * FILTER), row = y + i / FILTER % FILTER;
        sum += images[(plane * SIDE + row) * SIDE + x + i % FILTER] * weights[filter * terms + i];
    }
    return sum;
}

int main() {
    describe_device(0);
    cudnnHandle_t handle;
    cudnnFilterDescriptor_t filters;
    cudnnConvolutionDescriptor_t convolution;
    CHECK(cudnnCreate(&handle));
    cudnnTensorDescriptor_t input = images_of(SIDE), output = images_of(OUT);
    CHECK(cudnnCreateFilterDescriptor(&filters));
    CHECK(cudnnSetFilter4dDescriptor(filters, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, CHANNELS, CHANNELS, FILTER, FILTER));
    int padding[] = {0, 0}, steps[] = {1, 1};
    CHECK(cudnnCreateConvolutionDescriptor(&convolution));
    CHECK(cudnnSetConvolutionNdDescriptor(convolution, 2, padding, steps, steps, CUDNN_CROSS_CORRELATION,
                                          CUDNN_DATA_FLOAT));

    std::vector<float> images = pattern(BATCH * CHANNELS * SIDE * SIDE, 7);
    std::vector<float> weights = pattern(CHANNELS * CHANNELS * FILTER * FILTER, 11);
    float *images_on_device = to_device(images), *weights_on_device = to_device(weights), one = 1, zero = 0;
    int offered = 0;
    for (int number = 0; number < ALGORITHMS; number++) {
        cudnnConvolutionFwdAlgo_t algorithm = (cudnnConvolutionFwdAlgo_t)number;
        size_t bytes;
        if (cudnnGetConvolutionForwardWorkspaceSize(handle, input, filters, convolution, output, algorithm, &bytes))
            continue;
        printf("Algorithm %d\n", number);
        void *space;
        float *result = to_device(std::vector<float>(OUTPUTS));
        CHECK(cudaMalloc(&space, bytes + 1));
        CHECK(cudnnConvolutionForward(handle, &one, input, images_on_device, filters, weights_on_device, convolution,
                                      algorithm, space, bytes, &zero, output, result));
        std::vector<float> found = to_host(result, OUTPUTS);
        // The sums are near 7000, and Winograd's method in TF32 is off by some thousandths of them.
        for (int i = 0; i < OUTPUTS; i += 101)
            expect(i, found[i], on_cpu(images, weights, i), 50);
        CHECK(cudaFree(space));
        offered++;
    }
    if (offered == 0)
        fail("cuDNN offers no algorithm");
    return pass();
}
