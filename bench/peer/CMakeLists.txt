# run_ops_pytorch: run_ops with PyTorch's real CUDA allocator as its target, on no GPU.
enable_language(CXX)
set(torch ${ULLAGE_PEER_PACKAGES}/torch)

add_library(cudart SHARED standin.c)
add_library(nvidia-ml SHARED nvml.c)
set_target_properties(cudart PROPERTIES SOVERSION 12 C_VISIBILITY_PRESET default)
set_target_properties(nvidia-ml PROPERTIES SOVERSION 1 C_VISIBILITY_PRESET default)
target_link_options(cudart PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/standin.map)

add_executable(run_ops_pytorch target.c c10.cpp)
target_compile_features(run_ops_pytorch PRIVATE cxx_std_20)
target_include_directories(run_ops_pytorch SYSTEM PRIVATE ${torch}/include
                           ${ULLAGE_PEER_PACKAGES}/nvidia/cuda_runtime/include
                           ${ULLAGE_PEER_PACKAGES}/nvidia/cuda_nvcc/include)
# Both stand-ins are loaded first, so PyTorch finds them under the real libraries' names. The
# calls that they lack are never made.
target_link_options(run_ops_pytorch PRIVATE -Wl,--no-as-needed -Wl,--allow-shlib-undefined
                    -Wl,--disable-new-dtags)
target_link_libraries(run_ops_pytorch PRIVATE ops_rig cudart nvidia-ml
                      ${torch}/lib/libc10_cuda.so ${torch}/lib/libc10.so)

# Users' machines compile PyTorch's hooks. This only tells `make lint` how.
add_library(cpu_hook OBJECT EXCLUDE_FROM_ALL ../../python/ullage/_hooks/torch_cpu.cpp)
target_compile_features(cpu_hook PRIVATE cxx_std_20)
target_include_directories(cpu_hook SYSTEM PRIVATE ${torch}/include)
set(hooks ${PROJECT_SOURCE_DIR}/python/ullage/_hooks)
add_library(cuda_hook OBJECT EXCLUDE_FROM_ALL ${hooks}/torch_cuda.cpp)
target_compile_features(cuda_hook PRIVATE cxx_std_20)
target_include_directories(cuda_hook SYSTEM PRIVATE ${torch}/include ${hooks}/torch_cuda_include
                           ${ULLAGE_PEER_PACKAGES}/nvidia/cuda_runtime/include)

# The other peer of attention: what the processor could do at best.
add_executable(fma_peak ../fma.c)
target_compile_options(fma_peak PRIVATE -O2 -march=native -ffp-contract=fast)
target_link_libraries(fma_peak PRIVATE ullage_static)
