#include "dryrun/standin/standin.h"

static const struct error {
    int result;
    const char *name, *text;
} ERRORS[] = {
    {0, "cudaSuccess", "no error"},
    {UL_CUDA_INVALID_VALUE, "cudaErrorInvalidValue", "invalid argument"},
    {UL_CUDA_OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {UL_CUDA_INVALID_DEVICE, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {UL_CUDA_ILLEGAL_STATE, "cudaErrorIllegalState", "the stream is in the wrong state"},
    {UL_CUDA_NOT_SUPPORTED, "cudaErrorNotSupported", "not supported in a dry run"},
};

static _Thread_local int last_error;

static const struct error *error_of(int result)
{
    const struct error *error = ERRORS;
    while (error->result != result && error->result != UL_CUDA_NOT_SUPPORTED)
        error++;
    return error;
}

int ul_runtime_result(int result)
{
    if (result)
        last_error = result;
    return result;
}

UL_ENTRY int cudaPeekAtLastError(void)
{
    return last_error;
}

UL_ENTRY int cudaGetLastError(void)
{
    int result = last_error;
    last_error = 0;
    return result;
}

UL_ENTRY const char *cudaGetErrorName(int result)
{
    return error_of(result)->name;
}

UL_ENTRY const char *cudaGetErrorString(int result)
{
    return error_of(result)->text;
}

UL_ENTRY int cuGetErrorName(int result, const char **name)
{
    *name = error_of(result)->name;
    return 0;
}

UL_ENTRY int cuGetErrorString(int result, const char **text)
{
    *text = error_of(result)->text;
    return 0;
}

UL_ALSO(cuptiGetResultString, cuGetErrorString)
UL_ALSO(cuptiGetErrorMessage, cuGetErrorString)
UL_SUCCEEDS(cuLogsRegisterCallback)
UL_SUCCEEDS(cuLogsUnregisterCallback)
