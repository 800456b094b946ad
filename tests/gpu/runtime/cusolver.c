// Solves dense systems with cuSOLVER, whose solution is 1, 2, 3 and so on.
#include "common.h"

#define MAX_SIDE 1024

int cusolverDnCreate(void **), cusolverDnDgetrf_bufferSize(void *, int, int, double *, int, int *);
int cusolverDnDgetrf(void *, int, int, double *, int, double *, int *, int *);
int cusolverDnDgetrs(void *, int, int, int, const double *, int, const int *, double *, int, int *);

static double matrix[MAX_SIDE * MAX_SIDE], vector[MAX_SIDE];

int main(void) {
    void *handle, *work;
    CHECK(cusolverDnCreate(&handle));
    for (int n = 4; n <= MAX_SIDE; n *= 4) {
        for (int row = 0; row < n; row++) {
            vector[row] = 0;
            for (int column = 0; column < n; column++)
                vector[row] += (column + 1) * (matrix[column * n + row] = rand() % 19 - 9 + 0.5 * (row == column));
        }
        double *a = to_device(matrix, sizeof matrix), *b = to_device(vector, sizeof vector);
        int size, *pivots = to_device(vector, sizeof vector), *info = pivots + n;
        CHECK(cusolverDnDgetrf_bufferSize(handle, n, n, a, n, &size) || cudaMalloc(&work, size * sizeof(double)));
        CHECK(cusolverDnDgetrf(handle, n, n, a, n, work, pivots, info));
        CHECK(cusolverDnDgetrs(handle, 0, n, 1, a, n, pivots, b, n, info));
        to_host(vector, b, sizeof vector);
        for (int i = 0; i < n; i++)
            expect(i, vector[i], i + 1);
        printf("system of side %d: ", n);
        passed("solution");
    }
}
