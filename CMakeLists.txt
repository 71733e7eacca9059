cmake_minimum_required(VERSION 3.16)
file(STRINGS include/ullage/status.h version_line REGEX "define UL_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(ullage VERSION ${version} DESCRIPTION "An accelerator-memory runtime" LANGUAGES C)

option(ULLAGE_TESTS "Build run_ops, and the C tests if cmocka is there" ON)
option(ULLAGE_WERROR "Make warnings errors" OFF)
set(ULLAGE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")
set(ULLAGE_PEER_PACKAGES "" CACHE PATH "A site-packages with PyTorch, to build run_ops_pytorch")
set(ULLAGE_CUDA_INCLUDE /usr/local/cuda/include CACHE PATH "The folder of cuda.h, for its stand-in")
if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wno-unused-parameter
                    -Wno-missing-field-initializers $<$<BOOL:${ULLAGE_WERROR}>:-Werror>)
if(ULLAGE_SANITIZE)
  add_compile_options(-fsanitize=${ULLAGE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${ULLAGE_SANITIZE})
endif()
include_directories(include src)

find_package(Threads REQUIRED)
find_package(ZLIB)

# The runtime library needs only libc and threads.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS src/base/*.c src/device/*.c src/pack/*.c
     src/alloc/*.c)
list(APPEND runtime_sources ${PROJECT_SOURCE_DIR}/src/formats/snapshot_words.c
     ${PROJECT_SOURCE_DIR}/src/formats/snapshot_write.c)
add_library(ullage_objects OBJECT ${runtime_sources})
add_library(ullage_shared SHARED $<TARGET_OBJECTS:ullage_objects>)
add_library(ullage_static STATIC $<TARGET_OBJECTS:ullage_objects>)
set_target_properties(ullage_shared PROPERTIES OUTPUT_NAME ullage EXPORT_NAME ullage
                      VERSION ${PROJECT_VERSION} SOVERSION 0)
set_target_properties(ullage_static PROPERTIES OUTPUT_NAME ullage EXPORT_NAME static)
target_link_libraries(ullage_shared PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Threads and fork handlers outlive any dlclose().
target_link_options(ullage_shared PRIVATE -Wl,-z,nodelete -Wl,-Bsymbolic-functions)
target_link_libraries(ullage_static PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB tool_sources CONFIGURE_DEPENDS src/formats/*.c src/explain/*.c src/conformance/*.c
     src/report/*.c)
list(REMOVE_ITEM tool_sources ${runtime_sources})
add_library(ullage_tools STATIC ${tool_sources})
target_link_libraries(ullage_tools PUBLIC ullage_static)
if(ZLIB_FOUND)
  target_compile_definitions(ullage_tools PRIVATE UL_HAVE_ZLIB)
  target_link_libraries(ullage_tools PRIVATE ZLIB::ZLIB)
endif()

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(ullage ${cli_sources})
target_link_libraries(ullage PRIVATE ullage_tools)

include(cmake/install.cmake)
if(ULLAGE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(ULLAGE_PEER_PACKAGES)
    add_subdirectory(bench/peer)
  endif()
endif()
