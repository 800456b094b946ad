// Draws random numbers with cuRAND on the GPU, which must be those that the same generator gives on the CPU.
#include <curand.h>

#include "runtime.h"

const int COUNT = 1 << 20;

void check(curandStatus_t status, const char *call) {
    if (status == CURAND_STATUS_SUCCESS)
        return;
    // The runtime's own error, if it has one, says more.
    check(cudaGetLastError(), call);
    fail("%s: cuRAND error %d", call, (int)status);
}

int main() {
    describe_device(0);
    std::vector<float> expected(COUNT);
    float *drawn = to_device(expected);
    curandGenerator_t on_device, on_host;
    CHECK(curandCreateGenerator(&on_device, CURAND_RNG_PSEUDO_DEFAULT));
    CHECK(curandCreateGeneratorHost(&on_host, CURAND_RNG_PSEUDO_DEFAULT));
    CHECK(curandGenerateUniform(on_device, drawn, COUNT));
    CHECK(curandGenerateUniform(on_host, &expected[0], COUNT));

    std::vector<float> found = to_host(drawn, COUNT);
    for (int i = 0; i < COUNT; i++)
        expect(i, found[i], expected[i], 1e-6f);
    return pass();
}
