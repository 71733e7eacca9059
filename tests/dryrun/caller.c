/* A library that is linked to solver.c, as PyTorch's are to CUDA's. */
#pragma GCC visibility push(default)

int cusolverDnCreate(void);
int cusolverGetVersion(void);
int cuptiSubscribe(void);
int cudnnSetStream(void);

void call_each(int results[4])
{
    results[0] = cusolverDnCreate();
    results[1] = cusolverGetVersion();
    results[2] = cuptiSubscribe();
    results[3] = cudnnSetStream();
}
