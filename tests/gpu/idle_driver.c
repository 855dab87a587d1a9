/* A CUDA driver and a cuBLAS that take every call and run no kernel. See idle_gpu.py. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

typedef void (*Observer)(const char *entry, unsigned blocks, unsigned threads, void *stream, void **arguments);
Observer on_launch;
int multiplies; /* if set, products are computed, on host memory */

int cuGetProcAddress_v2(const char *name, void **found, int version, size_t flags, void *status) {
    *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    return 0;
}

int cuModuleLoadData(const void **module, const void *image) {
    *module = image;
    return memcmp(image, "\177ELF", 4) ? 200 : 0; /* an invalid image */
}

int cuModuleGetFunction(const char **function, void *module, const char *entry) {
    *function = strdup(entry);
    return 0;
}

int cuLaunchKernel(const char *function, unsigned blocks, unsigned y, unsigned z, unsigned threads,
                   unsigned thread_y, unsigned thread_z, unsigned shared, void *stream,
                   void **arguments, void **extra) {
    if (y * z * thread_y * thread_z != 1 || shared || extra || !blocks || threads > 1024) return 1;
    if (on_launch) on_launch(function, blocks, threads, stream, arguments);
    return 0;
}

int cublasCreate_v2(void **handle) { *handle = &multiplies; return 0; }
int cublasSetStream_v2(void *handle, void *stream) { return handle != &multiplies; }
int cublasSetWorkspace_v2(void *handle, void *space, size_t size) { return !space || !size; }

/* C = alpha op(A) op(B) + beta C, by columns, as cuBLAS's manual defines it. */
#define GEMM(name, real)                                                                          \
    int name(void *handle, int op_a, int op_b, int m, int n, int k, const real *alpha,            \
             const real *A, int lda, long long stride_a, const real *B, int ldb,                  \
             long long stride_b, const real *beta, real *C, int ldc, long long stride_c,          \
             int count) {                                                                         \
        if (lda < (op_a ? k : m) || ldb < (op_b ? n : k) || ldc < m) return 7;                    \
        for (int r = 0; multiplies && r < count; r++)                                             \
            for (int i = 0; i < m; i++)                                                           \
                for (int j = 0; j < n; j++) {                                                     \
                    real sum = 0, *c = C + r * stride_c + i + j * ldc;                            \
                    for (int l = 0; l < k; l++)                                                   \
                        sum += A[r * stride_a + (op_a ? l + i * lda : i + l * lda)]               \
                               * B[r * stride_b + (op_b ? j + l * ldb : l + j * ldb)];            \
                    *c = *alpha * sum + (*beta ? *beta * *c : 0);                                 \
                }                                                                                 \
        return 0;                                                                                 \
    }
GEMM(cublasSgemmStridedBatched, float)
GEMM(cublasDgemmStridedBatched, double)
