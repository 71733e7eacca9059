# Each stand-in is a folder of libraries under the real ones' names, for LD_LIBRARY_PATH.
add_custom_target(standins)
add_library(machine OBJECT EXCLUDE_FROM_ALL machine.c memory.c queue.c)

function(add_standin target folder name)
  add_library(${target} SHARED EXCLUDE_FROM_ALL ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} PREFIX "" SUFFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standins/${folder})
  target_link_options(${target} PRIVATE -Wl,-Bsymbolic -Wl,-z,nodelete)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  # A failure on demand is an int, and each driver's results are an enumeration of its own.
  target_compile_options(${target} PRIVATE -Wno-sign-conversion)
  add_dependencies(standins ${target})
endfunction()

set(machine $<TARGET_OBJECTS:machine>)
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.c)
file(GLOB level_zero_sources CONFIGURE_DEPENDS level_zero/*.c)

add_standin(standin_cuda cuda libcuda.so.1 ${cuda_sources} ${machine})
target_include_directories(standin_cuda SYSTEM PRIVATE ${ULLAGE_CUDA_INCLUDE})
target_link_libraries(standin_cuda PRIVATE m)

add_standin(standin_level_zero level-zero libze_loader.so.1 ${level_zero_sources} ${machine})
add_standin(standin_level_zero_older level-zero-older libze_loader.so.1 ${level_zero_sources}
            ${machine})
target_compile_definitions(standin_level_zero_older PRIVATE OLDER)

add_standin(standin_kunlun kunlun libxpurt.so kunlun/runtime.c ${machine})
add_standin(standin_xpuml kunlun libxpuml.so.1 kunlun/management.c)
target_link_libraries(standin_xpuml PRIVATE standin_kunlun)
add_standin(standin_kunlun_older kunlun-older libxpurt.so kunlun/runtime.c ${machine})
target_compile_definitions(standin_kunlun_older PRIVATE OLDER)
