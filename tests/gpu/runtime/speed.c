// Measures a large sgemm. Linked to any release of cuBLAS, it shows what forwarding costs.
#include <time.h>

#include "common.h"

enum { SIDE = 8192, ROUNDS = 20 };

int cublasCreate_v2(void **), cudaDeviceSynchronize(void);
int cublasSgemm_v2(void *, int, int, int, int, int, const float *, const float *, int, const float *, int,
                   const float *, float *, int);

static float values[SIDE * SIDE];

static double now(void) {
    struct timespec time;
    CHECK(cudaDeviceSynchronize() || clock_gettime(CLOCK_MONOTONIC, &time));
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void) {
    for (int i = 0; i < SIDE * SIDE; i++)
        values[i] = i % 1009 / 1009.0f;
    float one = 1, zero = 0, *a = to_device(values, sizeof values), *c = to_device(values, sizeof values);
    void *handle;
    double start = 0;
    CHECK(cublasCreate_v2(&handle));
    // Round -1 loads the kernel.
    for (int round = -1; round < ROUNDS; round++) {
        start = round == 0 ? now() : start;
        CHECK(cublasSgemm_v2(handle, 0, 0, SIDE, SIDE, SIDE, &one, a, SIDE, a, SIDE, &zero, c, SIDE));
    }
    printf("%.1f TFLOP/s\n", 2.0 * SIDE * SIDE * SIDE * ROUNDS / (now() - start) / 1e12);
}
