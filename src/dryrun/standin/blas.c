/* cuBLAS and cuBLASLt. PyTorch sizes their workspaces itself, so nothing here is an estimate. */
#include <string.h>

#include "dryrun/standin/standin.h"

static int get_default_mode(void *handle, int *mode)
{
    *mode = 0;
    return 0;
}

UL_ENTRY int cublasGetStream_v2(void *handle, void **stream)
{
    *stream = NULL;
    return 0;
}

/* PyTorch calls this whenever it is about to use a handle, from whichever library. */
UL_ENTRY int cublasSetStream_v2(void)
{
    ul_guard_imports();
    return 0;
}

UL_ENTRY int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b,
                                            void *c, void *d, void *preference, int wanted,
                                            void *results, int *count)
{
    *count = wanted > 0;
    memset(results, 0, (size_t)*count * UL_CUBLAS_HEURISTIC_SIZE);
    return 0;
}

#define FOR_EACH_TYPE(routine)                                                                     \
    UL_RUNS(cublasS##routine)                                                                      \
    UL_RUNS(cublasD##routine) UL_RUNS(cublasC##routine) UL_RUNS(cublasZ##routine)

FOR_EACH_TYPE(gemm_v2)
FOR_EACH_TYPE(gemmBatched)
FOR_EACH_TYPE(gemmStridedBatched)
FOR_EACH_TYPE(gemv_v2)
FOR_EACH_TYPE(trsm_v2)
FOR_EACH_TYPE(trsmBatched)
UL_RUNS(cublasGemmEx)
UL_RUNS(cublasGemmBatchedEx)
UL_RUNS(cublasGemmStridedBatchedEx)
UL_RUNS(cublasSgemmEx)
UL_RUNS(cublasSdot_v2)
UL_RUNS(cublasDdot_v2)
UL_RUNS(cublasCdotc_v2)
UL_RUNS(cublasCdotu_v2)
UL_RUNS(cublasZdotc_v2)
UL_RUNS(cublasZdotu_v2)
UL_RUNS(cublasDotEx)
UL_RUNS(cublasLtMatmul)
UL_ALSO(cublasGetMathMode, get_default_mode)
UL_ALSO(cublasGetPointerMode_v2, get_default_mode)
UL_MAKES(cublasCreate_v2)
UL_MAKES(cublasLtCreate)
UL_MAKES(cublasLtMatmulDescCreate)
UL_MAKES(cublasLtMatmulPreferenceCreate)
UL_MAKES(cublasLtMatrixLayoutCreate)
UL_SUCCEEDS(cublasDestroy_v2)
UL_SUCCEEDS(cublasSetMathMode)
UL_SUCCEEDS(cublasSetPointerMode_v2)
UL_SUCCEEDS(cublasSetWorkspace_v2)
UL_SUCCEEDS(cublasSetSmCountTarget)
UL_SUCCEEDS(cublasLtDestroy)
UL_SUCCEEDS(cublasLtMatmulDescDestroy)
UL_SUCCEEDS(cublasLtMatmulDescSetAttribute)
UL_SUCCEEDS(cublasLtMatmulPreferenceDestroy)
UL_SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
UL_SUCCEEDS(cublasLtMatrixLayoutDestroy)
UL_SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
