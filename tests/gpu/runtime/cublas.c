// Adds vectors and multiplies matrices with cuBLAS, which chooses its kernels by size and card.
#include "common.h"

#define MAX_SIDE 1024

int cublasCreate_v2(void **), cublasSaxpy_v2(void *, int, const float *, const float *, int, float *, int);
int cublasSgemm_v2(void *, int, int, int, int, int, const float *, const float *, int, const float *, int,
                   const float *, float *, int);

int cublasGemmEx(void *, int, int, int, int, int, const void *, const void *, int, int, const void *, int, int,
                 const void *, void *, int, int, int, int);
void cublasSgemm(char, char, int, int, int, float, const float *, int, const float *, int, float, float *, int);
int cublasInit(void), cublasGetError(void), cublasSetStream_v2(void *, void *);
int cudaStreamCreateWithFlags(void **, unsigned), cudaStreamSynchronize(void *), cudaDeviceSynchronize(void);

enum Interface { HANDLE, LEGACY, EX };
enum { REAL_32F = 0, DEFAULT_ALGORITHM = -1, NON_BLOCKING = 1 };

static void *stream;
static const float ONE = 1, ZERO = 0;
static float a[MAX_SIDE * MAX_SIDE], b[MAX_SIDE * MAX_SIDE], c[MAX_SIDE * MAX_SIDE];

static void add(void *handle) {
    float *sum = to_device(b, sizeof b);
    CHECK(cublasSaxpy_v2(handle, MAX_SIDE, &ONE, to_device(a, sizeof a), 1, sum, 1));
    to_host(c, sum, sizeof c);
    for (int i = 0; i < MAX_SIDE; i++)
        expect(i, c[i], a[i] + b[i]);
    passed("saxpy");
}

static void multiply(void *handle, int n, enum Interface interface) {
    float *left = to_device(a, sizeof a), *right = to_device(b, sizeof b), *product = to_device(a, sizeof a);
    printf("%s of side %d: ", (const char *[]){"sgemm", "legacy sgemm", "GemmEx"}[interface], n);
    CHECK(cudaDeviceSynchronize());
    if (interface == HANDLE)
        CHECK(cublasSgemm_v2(handle, 0, 0, n, n, n, &ONE, left, n, right, n, &ZERO, product, n));
    if (interface == LEGACY)
        CHECK((cublasSgemm('N', 'N', n, n, n, 1, left, n, right, n, 0, product, n), cublasGetError()));
    if (interface == EX)
        CHECK(cublasGemmEx(handle, 0, 0, n, n, n, &ONE, left, REAL_32F, n, right, REAL_32F, n, &ZERO, product, REAL_32F,
                           n, REAL_32F, DEFAULT_ALGORITHM));
    CHECK(cudaStreamSynchronize(stream));
    to_host(c, product, sizeof c);
    // Every element of a small matrix, and a spread of a large one's.
    for (int i = 0; i < n * n; i += 1 + n / 8) {
        float sum = 0;
        for (int k = 0; k < n; k++)
            sum += a[k * n + i % n] * b[i / n * n + k];
        expect(i, c[i], sum);
    }
    passed("product");
}

int main(void) {
    // The sums are exact in single precision, but TF32 would lose the 1 of 2049.
    for (int i = 0; i < MAX_SIDE * MAX_SIDE; i++)
        a[i] = i % 7 ? i % 7 : 2049, b[i] = i % 11 + 1;
    void *handle;
    CHECK(cublasCreate_v2(&handle));
    add(handle);
    // The stream is the old runtime's, and the library has a runtime of its own.
    CHECK(cudaStreamCreateWithFlags(&stream, NON_BLOCKING) || cublasSetStream_v2(handle, stream) || cublasInit());
    for (enum Interface interface = HANDLE; interface <= EX; interface++)
        for (int side = 4; side <= MAX_SIDE; side *= 4)
            multiply(handle, side, interface);
}
