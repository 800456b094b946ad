// Stands in for every newer library. A result shows which arguments arrived.
#include <stddef.h>

typedef struct { double re, im; } Complex;

// Loading computes with the registers that hold the first call's arguments.
__attribute__((constructor)) static void start(void) {
    __asm__ volatile("xorps %%xmm0, %%xmm0; xorps %%xmm1, %%xmm1; xorps %%xmm3, %%xmm3" ::: "xmm0", "xmm1", "xmm3");
}

void cublasZgbmv(char t, int m, int n, int kl, int ku, Complex alpha, double *a, int lda, void *x, int incx,
                 Complex beta, void *y, int incy) {
    *a = t + m + n + kl + ku + alpha.re + alpha.im + lda + incx + beta.re + beta.im + incy;
}

#define SIX(name) long name##0, long name##1, long name##2, long name##3, long name##4, long name##5
int cublasGemmEx(SIX(a), SIX(b), long c0, long c1, long c2, long c3, int ldc, int type, int algorithm) {
    return a0 == 1 && a5 == 6 && ldc == 17 && algorithm == -1 ? type : -1;
}

int cusparseCsrmvEx(long handle, int algorithm, int operation) { return handle * 100 + algorithm * 10 + operation; }
int cudnnSetRNNDescriptor_v6(int handle) { return handle + 6; }

static int ordering;
int curandCreateGenerator(int **generator, int type) { return *generator = &ordering, ordering = 0, type == 0; }
int curandSetGeneratorOrdering(int *generator, int value) { return *generator = value, 0; }

// Algorithm 7 is not supported, and 6 has no workspace size. Any other needs 100 bytes times its number.
typedef struct { int algorithm, status; float time; size_t memory; int rest[5]; } Result;
int cudnnGetConvolutionForwardAlgorithm_v7(long handle, long x, long w, long c, long y, int room, int *count,
                                           Result *results) {
    int ranked[] = {7, 6, 4, 1, 0};
    for (*count = 0; *count < y && *count < room; ++*count)
        results[*count] = (Result){ranked[*count], ranked[*count] == 7 ? 9 : 0};
    return handle != 1 || x != 2 || w != 3 || c != 4;
}

int cudnnGetConvolutionForwardWorkspaceSize(long handle, long x, long w, long c, long y, int algorithm, size_t *size) {
    *size = 100 * algorithm;
    return algorithm == 6 || handle != 1 || x != 2 || w != 3 || c != 4;
}
