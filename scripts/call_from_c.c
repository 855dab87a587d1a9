/* A C routine that draws from a hermfast sampler. call_from_c.py builds and runs it. */
#include <stddef.h>
#include <stdint.h>

typedef int (*hermfast_sampler)(double *x, double *y, int64_t rows, int64_t start, uint32_t replica);

enum { TILE = 1024 };

/* The mean of x^3 over the first `tiles` tiles of a one-dimensional model. Returns 0 on success. */
int third_moment(hermfast_sampler sample, int64_t tiles, double *result)
{
    double x[TILE], total = 0;
    for (int64_t tile = 0; tile < tiles; tile++) {
        if (sample(x, NULL, TILE, tile * TILE, 0) != 0)
            return -1;
        for (int i = 0; i < TILE; i++)
            total += x[i] * x[i] * x[i];
    }
    *result = total / (double)(tiles * TILE);
    return 0;
}
