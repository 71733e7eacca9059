add_library(fuzz_targets STATIC EXCLUDE_FROM_ALL targets.c ../../src/cli/main.c)
target_compile_definitions(fuzz_targets PRIVATE main=ullage_main)
target_link_libraries(fuzz_targets PRIVATE ullage_commands)

if(ULLAGE_SANITIZE MATCHES fuzzer-no-link)
  add_executable(fuzzer fuzzer.c)
  target_link_libraries(fuzzer PRIVATE fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  # No target reaches attention, which is slow to compile.
  get_target_property(sources ullage_objects SOURCES)
  list(FILTER sources EXCLUDE REGEX "src/attention/")
  set_target_properties(ullage_objects PROPERTIES SOURCES "${sources}")
endif()
