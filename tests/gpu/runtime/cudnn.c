// Convolves constant images with filters of ones, by each of cuDNN 7's forward algorithms, and then forward and
// backward by the algorithms that cuDNN chooses, as Caffe does.
#include "common.h"

enum { BATCH = 4, CHANNELS = 32, SIDE = 34, OUT_SIDE = SIDE - 2, ALGORITHMS = 8, NOT_SUPPORTED = 9 };
enum { INPUTS = BATCH * CHANNELS * SIDE * SIDE, OUTPUTS = BATCH * CHANNELS * OUT_SIDE * OUT_SIDE };

size_t cudnnGetVersion(void);
int cudnnCreate(void **), cudnnCreateTensorDescriptor(void **), cudnnCreateFilterDescriptor(void **);
int cudnnCreateConvolutionDescriptor(void **);
int cudnnSetTensor4dDescriptor(void *, int, int, int, int, int, int);
int cudnnSetFilter4dDescriptor(void *, int, int, int, int, int, int);
int cudnnSetConvolution2dDescriptor(void *, int, int, int, int, int, int, int, int);
int cudnnGetConvolutionForwardWorkspaceSize(void *, void *, void *, void *, void *, int, size_t *);
int cudnnConvolutionForward(void *, const float *, void *, const void *, void *, const void *, void *, int, void *,
                            size_t, const float *, void *, void *);
typedef int Choose(void *, void *, void *, void *, void *, int, size_t, int *);
typedef int Measure(void *, void *, void *, void *, void *, int, size_t *);
typedef int Convolve(void *, const float *, void *, const void *, void *, const void *, void *, int, void *, size_t,
                     const float *, void *, void *);
Choose cudnnGetConvolutionForwardAlgorithm, cudnnGetConvolutionBackwardDataAlgorithm;
Choose cudnnGetConvolutionBackwardFilterAlgorithm;
Measure cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnGetConvolutionBackwardFilterWorkspaceSize;
Convolve cudnnConvolutionBackwardData, cudnnConvolutionBackwardFilter;

static const float ONE = 1, ZERO = 0;
// TF32 would round this value to 1.
static const float VALUE = 1 + 1.0f / 4096;
static float ones[INPUTS], values[INPUTS], results[INPUTS];
static void *handle, *convolution;

// Convolves `values` with `ones`, with no workspace, with any, and with 8 MB at most. Checks one element.
static void by_choice(const char *name, Choose choose, Measure measure, Convolve convolve, void *first, void *second,
                      void *result, int index, int terms) {
    size_t limits[] = {0, -1, 8 << 20};
    for (int preference = 0; preference < 3; preference++) {
        int algorithm;
        size_t bytes;
        void *space, *a = to_device(values, sizeof values), *b = to_device(ones, sizeof ones);
        void *c = to_device(ones, sizeof ones);
        CHECK(choose(handle, first, second, convolution, result, preference, 8 << 20, &algorithm));
        CHECK(measure(handle, first, second, convolution, result, algorithm, &bytes));
        printf("preference %d, algorithm %d, %zu bytes: ", preference, algorithm, bytes);
        CHECK(bytes > limits[preference] || cudaMalloc(&space, bytes + 1));
        CHECK(convolve(handle, &ONE, first, a, second, b, convolution, algorithm, space, bytes, &ZERO, result, c));
        to_host(results, c, sizeof results);
        expect(index, results[index] * 288 / terms, 288 * VALUE);
        passed(name);
    }
}

int main(void) {
    printf("cuDNN %zu\n", cudnnGetVersion());
    fflush(stdout);
    void *input, *filter, *output;
    CHECK(cudnnCreate(&handle));
    CHECK(cudnnCreateTensorDescriptor(&input) || cudnnCreateTensorDescriptor(&output));
    CHECK(cudnnCreateFilterDescriptor(&filter) || cudnnCreateConvolutionDescriptor(&convolution));
    CHECK(cudnnSetTensor4dDescriptor(input, 0, 0, BATCH, CHANNELS, SIDE, SIDE));
    CHECK(cudnnSetTensor4dDescriptor(output, 0, 0, BATCH, CHANNELS, OUT_SIDE, OUT_SIDE));
    CHECK(cudnnSetFilter4dDescriptor(filter, 0, 0, CHANNELS, CHANNELS, 3, 3));
    CHECK(cudnnSetConvolution2dDescriptor(convolution, 0, 0, 1, 1, 1, 1, 1, 0));
    for (int i = 0; i < INPUTS; i++)
        ones[i] = 1, values[i] = VALUE;
    void *x = to_device(values, sizeof values), *w = to_device(ones, sizeof ones);

    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        size_t bytes;
        void *space, *y = to_device(ones, sizeof results);
        int status = cudnnGetConvolutionForwardWorkspaceSize(handle, input, filter, convolution, output, algorithm, &bytes);
        printf("algorithm %d: ", algorithm);
        if (status == NOT_SUPPORTED) {
            printf("not offered\n");
            continue;
        }
        CHECK(status);
        CHECK(cudaMalloc(&space, bytes + 1));
        CHECK(cudnnConvolutionForward(handle, &ONE, input, x, filter, w, convolution, algorithm, space, bytes, &ZERO, output, y));
        to_host(results, y, sizeof results);
        for (int i = 0; i < OUTPUTS; i++)
            expect(i, results[i], CHANNELS * 3 * 3 * VALUE);
        passed("convolution");
    }
    by_choice("forward", cudnnGetConvolutionForwardAlgorithm, cudnnGetConvolutionForwardWorkspaceSize,
              cudnnConvolutionForward, input, filter, output, 0, CHANNELS * 3 * 3);
    by_choice("backward to the data", cudnnGetConvolutionBackwardDataAlgorithm,
              cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData, filter, output, input,
              5 * SIDE + 5, CHANNELS * 3 * 3);
    by_choice("backward to the filter", cudnnGetConvolutionBackwardFilterAlgorithm,
              cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter, input, output, filter, 0,
              BATCH * OUT_SIDE * OUT_SIDE);
}
