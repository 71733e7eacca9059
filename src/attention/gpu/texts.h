/* The kernels as text, each ending in a zero. cmake/kernels.cmake puts them in the library. */
#ifndef UL_ATTENTION_GPU_TEXTS_H
#define UL_ATTENTION_GPU_TEXTS_H

extern const char ul_opencl_source[], ul_cuda_source[];
extern const char ul_cuda_ptx[]; /* Empty in a build without nvcc. */

#endif
