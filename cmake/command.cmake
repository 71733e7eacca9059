# The command, with its manual page and the shells' completion.
set(scripts ${PROJECT_SOURCE_DIR}/src/cli/completion)
file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c)
foreach(shell bash zsh fish)
  embed_text(cli_sources cli/completion/scripts.h cli_${shell}_script ${scripts}/ullage.${shell})
endforeach()
# The fuzzers call the commands too.
list(FILTER cli_sources EXCLUDE REGEX "/main\\.c$")
add_library(ullage_commands OBJECT ${cli_sources})
target_link_libraries(ullage_commands PUBLIC ullage_tools)
add_executable(ullage src/cli/main.c)
target_link_libraries(ullage PRIVATE ullage_commands)

if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
  set(manuals ${share}/man)
else()
  include(GNUInstallDirs)
  set(share ${CMAKE_INSTALL_DATADIR})
  set(manuals ${CMAKE_INSTALL_MANDIR})
endif()
install(FILES ${scripts}/ullage.bash DESTINATION ${share}/bash-completion/completions RENAME ullage)
install(FILES ${scripts}/ullage.zsh DESTINATION ${share}/zsh/site-functions RENAME _ullage)
install(FILES ${scripts}/ullage.fish DESTINATION ${share}/fish/vendor_completions.d)

# The command writes its own page, which it cannot where it does not run.
if(NOT CMAKE_CROSSCOMPILING AND NOT ULLAGE_SANITIZE AND NOT ULLAGE_COVERAGE)
  add_custom_command(TARGET ullage POST_BUILD BYPRODUCTS ullage.1
                     COMMAND ullage --man > ${PROJECT_BINARY_DIR}/ullage.1)
  install(FILES ${PROJECT_BINARY_DIR}/ullage.1 DESTINATION ${manuals}/man1)
endif()
