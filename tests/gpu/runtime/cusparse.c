// Multiplies a vector by a sparse matrix that reverses and doubles it. With an argument, it makes a call that
// CUDA 11 has removed.
#include "common.h"

#define COUNT 4096

int cusparseCreate(void **), cusparseCreateMatDescr(void **);
int cusparseSbsrmv(void *, int, int, int, int, int, const float *, void *, const float *, const int *, const int *, int,
                   const float *, const float *, float *);
int cusparseScsrmv(void *, int, int, int, int, const float *, void *, const float *, const int *, const int *,
                   const float *, const float *, float *);

static const float ONE = 1, ZERO = 0;
static float blocks[2 * COUNT], x[COUNT];
static int rows[COUNT / 2 + 1], columns[COUNT / 2];

int main(int count, char **words) {
    // Each block is 2 x 2, and has twos on its other diagonal.
    for (int i = 0; i < COUNT / 2; i++)
        rows[i + 1] = i + 1, columns[i] = COUNT / 2 - 1 - i, blocks[4 * i + 1] = blocks[4 * i + 2] = 2;
    for (int i = 0; i < COUNT; i++)
        x[i] = i;
    void *handle, *matrix, *y = to_device(x, sizeof x);
    CHECK(cusparseCreate(&handle) || cusparseCreateMatDescr(&matrix));
    if (count > 1)
        return cusparseScsrmv(handle, 0, 0, 0, 0, &ONE, matrix, NULL, NULL, NULL, NULL, &ZERO, NULL);
    CHECK(cusparseSbsrmv(handle, 0, 0, COUNT / 2, COUNT / 2, COUNT / 2, &ONE, matrix, to_device(blocks, sizeof blocks),
                         to_device(rows, sizeof rows), to_device(columns, sizeof columns), 2, to_device(x, sizeof x),
                         &ZERO, y));
    to_host(x, y, sizeof x);
    for (int i = 0; i < COUNT; i++)
        expect(i, x[i], 2 * (COUNT - 1 - i));
    passed("sparse product");
}
