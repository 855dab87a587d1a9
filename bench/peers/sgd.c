/* Online SGD at batch 1, as one would write it for a paper. DIM, WIDTH and ERF are given with -D. */
#include <math.h>
#include <stdint.h>

#define LANES 16 /* generators side by side, so that the compiler can vectorise them */
#define ROWS 64  /* sampled at a time */

static uint32_t state[4][LANES];

/* xoshiro128+, as uniforms in (0, 1). */
static void fill_uniform(float *out, int count) {
    for (int i = 0; i < count; i += LANES)
        for (int k = 0; k < LANES; k++) {
            uint32_t s0 = state[0][k], s1 = state[1][k], s2 = state[2][k], s3 = state[3][k];
            out[i + k] = ((int32_t)((s0 + s3) >> 9) + 0.5f) * 0x1p-23f;
            s2 ^= s0;
            s3 ^= s1;
            state[0][k] = s0 ^ s3;
            state[1][k] = s1 ^ s2;
            state[2][k] = s2 ^ (s1 << 9);
            state[3][k] = s3 << 11 | s3 >> 21;
        }
}

/* ROWS rows of the task: normals by Box-Muller, through a cubic where the label is +1. */
void sample(float *restrict x, float *restrict y, const float *restrict cubic) {
    enum { HALF = ROWS * DIM / 2 };
    fill_uniform(x, 2 * HALF);
    fill_uniform(y, ROWS);
    for (int i = 0; i < HALF; i++) {
        float radius = sqrtf(-2 * logf(x[i])), angle = 6.2831853f * x[HALF + i];
        x[i] = radius * cosf(angle);
        x[HALF + i] = radius * cosf(angle - 1.5707963f); /* a call to sincosf would not vectorise */
    }
    for (int t = 0; t < ROWS; t++, x += DIM) {
        y[t] = y[t] > 0.5f ? 1 : -1;
        if (y[t] > 0)
            for (int i = 0; i < DIM; i++)
                x[i] = ((cubic[3] * x[i] + cubic[2]) * x[i] + cubic[1]) * x[i] + cubic[0];
    }
}

void seed(const uint32_t *words) {
    for (int i = 0; i < 4 * LANES; i++) state[i / LANES][i % LANES] = words[i];
}

/* One pass over W for each row takes the last row's step, and projects this one. W is (DIM, WIDTH)
   if that gives longer loops, and else (WIDTH, DIM). */
static void step_and_project(float *restrict W, float *restrict h, const float *restrict delta,
                             const float *restrict last, const float *restrict x) {
#if WIDTH > DIM
    for (int i = 0; i < DIM; i++, W += WIDTH)
        for (int j = 0; j < WIDTH; j++) {
            W[j] += last[i] * delta[j];
            h[j] += W[j] * x[i];
        }
#else
    for (int i = 0; i < DIM; i++)
        for (int j = 0; j < WIDTH; j++) {
            W[j * DIM + i] += last[i] * delta[j];
            h[j] += W[j * DIM + i] * x[i];
        }
#endif
}

/* f(x) = a . sigma(Wx + b) / WIDTH, under the squared loss. */
void fit(float *restrict W, float *restrict b, float *restrict a, const float *restrict x,
         const float *restrict y, int rows, float lr) {
    float h[WIDTH], value[WIDTH], slope[WIDTH], delta[WIDTH] = {0};
    const float *last = x;
    for (int t = 0; t < rows; t++, last = x, x += DIM) {
        for (int j = 0; j < WIDTH; j++) h[j] = b[j];
        step_and_project(W, h, delta, last, x);
        float f = 0;
        for (int j = 0; j < WIDTH; j++) {
            value[j] = ERF ? erff(h[j]) : fmaxf(h[j], 0);
            slope[j] = ERF ? 1.1283792f * expf(-h[j] * h[j]) : h[j] > 0;
            f += a[j] * value[j];
        }
        float signal = (y[t] - f / WIDTH) * 2 * lr / WIDTH;
        for (int j = 0; j < WIDTH; j++) {
            delta[j] = signal * a[j] * slope[j];
            b[j] += delta[j];
            a[j] += signal * value[j];
        }
    }
    step_and_project(W, h, delta, last, last);
}

void train(float *W, float *b, float *a, const float *cubic, int steps, float lr) {
    static float x[ROWS * DIM] __attribute__((aligned(64))), y[ROWS];
    for (int done = 0; done < steps; done += ROWS) {
        sample(x, y, cubic);
        fit(W, b, a, x, y, steps - done < ROWS ? steps - done : ROWS, lr);
    }
}
