// Calls the forwarders as a program of CUDA 9.1 would.
#include <assert.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

typedef struct { double re, im; } Complex;
void cublasZgbmv(char, int, int, int, int, Complex, double *, int, void *, int, Complex, void *, int);
int cublasGemmEx(long, long, long, long, long, long, long, long, long, long, long, long, long, long, long, long, int,
                 int, int);
int cudnnGetConvolutionForwardAlgorithm(long, long, long, long, long, int, size_t, int *);
int cublasDgemm_v2(void), cusparseScsrmv(void), cufftSetCompatibilityMode(int, int), cudnnSetRNNDescriptor(int);
int cusparseCsrmvEx(long, int, int), curandCreateGenerator(int **, int), curandSetGeneratorOrdering(int *, int);
int cublasGetVersion_v2(void *, int *), cufftGetVersion(int *), cudnnGetProperty(int, int *);
size_t cudnnGetVersion(void), cudnnGetCudartVersion(void);

static int gemm(int type) { return cublasGemmEx(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, type, -1); }

// Returns the algorithm, or the negative status.
static int choose(long ranked, int preference, size_t limit) {
    int algorithm, status = cudnnGetConvolutionForwardAlgorithm(1, 2, 3, 4, ranked, preference, limit, &algorithm);
    return status ? -status : algorithm;
}

int main(int count, char **words) {
    printf("started\n");
    if (!strcmp(words[1], "removed"))
        return cusparseScsrmv();
    if (!strcmp(words[1], "value"))
        return gemm(3);
    if (!strcmp(words[1], "mode"))
        return cufftSetCompatibilityMode(1, 0);
    if (!strcmp(words[1], "missing"))
        return cublasDgemm_v2();

    // The first round looks each function up, and the second finds it known.
    for (int round = 0; round < 2; round++) {
        double sum;
        cublasZgbmv(1, 2, 4, 8, 16, (Complex){0.5, 0.25}, &sum, 32, NULL, 64, (Complex){0.125, 0.0625}, NULL, 128);
        assert(sum == 255.9375);
        assert(gemm(0) == 68 && gemm(1) == 70 && gemm(2) == 64 && gemm(10) == 72);
        assert(cusparseCsrmvEx(3, 1, 2) == 302 && cudnnSetRNNDescriptor(1) == 7);
        assert(choose(5, 1, 0) == 4 && choose(5, 0, 999) == 0 && choose(5, 2, 400) == 4 && choose(5, 2, 399) == 1);
        assert(choose(3, 0, 0) == -9 && choose(5, 3, 0) == -3);
        int *ordering;
        assert(curandCreateGenerator(&ordering, 121) == 0 && *ordering == 103);
        assert(curandCreateGenerator(&ordering, 201) == 0 && *ordering == 0);
        assert(curandSetGeneratorOrdering(ordering, 100) == 0 && *ordering == 103);
        assert(curandCreateGenerator(&ordering, 0) == 1);
    }
    int value;
    assert(cublasGetVersion_v2(NULL, &value) == 0 && value == 9010);
    assert(cudnnGetProperty(1, &value) == 0 && value == 6);
    assert(cufftGetVersion(&value) == 0 && value == 9010);
    assert(cudnnGetVersion() == 7605 && cudnnGetCudartVersion() == 9010);
    assert(cufftSetCompatibilityMode(1, 1) == 0);
    printf("right\n");
}
