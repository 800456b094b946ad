// Multiplies matrices with cuBLAS, through the interface that every version has.
#include <cublas.h>

#include "runtime.h"

// cuBLAS chooses its kernels by size, and an old one can be right at only some sizes on a newer card.
const int SIDES[] = {4, 16, 64, 256, 1000, 2048};

void check(cublasStatus status, const char *call) {
    if (status == CUBLAS_STATUS_SUCCESS)
        return;
    // The runtime's own error, if it has one, says more.
    check(cudaGetLastError(), call);
    fail("%s: cuBLAS error %d%s", call, (int)status,
         status == CUBLAS_STATUS_ARCH_MISMATCH ? " (CUBLAS_STATUS_ARCH_MISMATCH)" : "");
}

void multiply(int side) {
    printf("Side %d\n", side);
    std::vector<float> a = pattern(side * side, 7), b = pattern(side * side, 11);
    float *a_on_device = to_device(a), *b_on_device = to_device(b);
    float *product = to_device(std::vector<float>(side * side));
    // cuBLAS stores columns where we store rows, so the factors change places.
    cublasSgemm('N', 'N', side, side, side, 1, b_on_device, side, a_on_device, side, 0, product, side);
    check(cublasGetError(), "cublasSgemm");
    expect_product(a, b, to_host(product, side * side), side);
}

int main() {
    describe_device(0);
    check(cublasInit(), "cublasInit");
    for (size_t i = 0; i < sizeof SIDES / sizeof *SIDES; i++)
        multiply(SIDES[i]);
    check(cublasShutdown(), "cublasShutdown");
    return pass();
}
