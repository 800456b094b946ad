// Transforms a pure tone with cuFFT, which must give one peak at its frequency.
#include <cufft.h>
#include <math.h>

#include "runtime.h"

// One kernel, several radices, and several passes.
const int COUNTS[] = {1024, 3000, 1 << 18};
const int FREQUENCY = 37;

void check(cufftResult result, const char *call) {
    if (result == CUFFT_SUCCESS)
        return;
    // The runtime's own error, if it has one, says more.
    check(cudaGetLastError(), call);
    fail("%s: cuFFT error %d", call, (int)result);
}

void transform(int count) {
    printf("Length %d\n", count);
    // Real and imaginary parts take turns.
    std::vector<float> tone(2 * count);
    for (int i = 0; i < count; i++) {
        tone[2 * i] = (float)cos(2 * M_PI * FREQUENCY * i / count);
        tone[2 * i + 1] = (float)sin(2 * M_PI * FREQUENCY * i / count);
    }
    float *signal = to_device(tone);

    cufftHandle plan;
    check(cufftPlan1d(&plan, count, CUFFT_C2C, 1), "cufftPlan1d");
    check(cufftExecC2C(plan, (cufftComplex *)signal, (cufftComplex *)signal, CUFFT_FORWARD), "cufftExecC2C");

    std::vector<float> spectrum = to_host(signal, 2 * count);
    for (int i = 0; i < 2 * count; i++)
        expect(i, spectrum[i], i == 2 * FREQUENCY ? (float)count : 0, count * 5e-5f);
    check(cufftDestroy(plan), "cufftDestroy");
}

int main() {
    describe_device(0);
    for (size_t i = 0; i < sizeof COUNTS / sizeof *COUNTS; i++)
        transform(COUNTS[i]);
    return pass();
}
