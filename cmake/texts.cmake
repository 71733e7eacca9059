# Adds to the list `sources` a C file that defines `name`, which `header` declares, as the files that
# follow, end to end.
function(embed_text sources header name)
  set(output ${PROJECT_BINARY_DIR}/texts/${name}.c)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(OUTPUT ${output} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DHEADER=${header} "-DINPUT=${ARGN}" -DOUTPUT=${output}
            -P ${script}
    DEPENDS ${ARGN} ${script})
  set(${sources} ${${sources}} ${output} PARENT_SCOPE)
endfunction()
