/* usage: fma_peak THREADS. Prints the float32 GFLOP/s of nothing but fused multiply-adds, in the
 * widest vectors that this processor has. It is compiled for this machine. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/wait.h"

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define CHAINS 12 /* More than any processor's latency times its units. */
#define STEPS 50000000
#define ROUNDS 7
#define MAX_THREADS 1024

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

static volatile float factor = 0.5F;

static void *work(void *result)
{
    vector sums[CHAINS], half = (vector){0} + factor, total = {0};
    for (int i = 0; i < CHAINS; i++)
        sums[i] = half * (float)i;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * half + half;
    }
    for (int i = 0; i < CHAINS; i++)
        total += sums[i];
    *(vector *)result = total;
    return NULL;
}

int main(int argc, char **argv)
{
    static pthread_t threads[MAX_THREADS];
    static vector results[MAX_THREADS];
    long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MAX_THREADS)
        return 2;
    uint64_t best_ns = UINT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        int64_t start = ul_now_ns();
        for (long i = 0; i < count; i++)
            if (pthread_create(&threads[i], NULL, work, &results[i]) != 0)
                return 2;
        for (long i = 0; i < count; i++)
            pthread_join(threads[i], NULL);
        best_ns = ul_min(best_ns, (uint64_t)(ul_now_ns() - start));
    }
    printf("%.1f\n", 2.0 * LANES * CHAINS * STEPS * (double)count / (double)best_ns);
    return 0;
}
