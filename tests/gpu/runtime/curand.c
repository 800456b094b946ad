// Draws numbers by each pseudorandom generator, and prints a hash of each sequence. With an argument, it draws on
// the host, where the original library needs no GPU.
#include "common.h"

#define COUNT (1 << 20)

int curandCreateGenerator(void **, int), curandCreateGeneratorHost(void **, int);
int curandGenerate(void *, unsigned *, size_t);

static unsigned numbers[COUNT];

int main(int count, char **words) {
    int on_host = count > 1;
    int types[] = {101, 121, 141, 161};
    for (int i = 0; i < 4; i++) {
        void *generator;
        unsigned hash = 0, *drawn = on_host ? numbers : to_device(numbers, sizeof numbers);
        CHECK((on_host ? curandCreateGeneratorHost : curandCreateGenerator)(&generator, types[i]));
        CHECK(curandGenerate(generator, drawn, COUNT));
        if (drawn != numbers)
            to_host(numbers, drawn, sizeof numbers);
        for (int k = 0; k < COUNT; k++)
            hash = hash * 31 + numbers[k];
        printf("generator %d: %08x\n", types[i], hash);
    }
}
