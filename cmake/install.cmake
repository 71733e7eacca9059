include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ullage)
install(TARGETS ullage)
install(TARGETS ullage_shared ullage_static EXPORT ullage
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ullage TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

install(EXPORT ullage NAMESPACE ullage:: FILE ullage-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(ullage-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ullage-config.cmake ${PROJECT_BINARY_DIR}/ullage-config-version.cmake
        DESTINATION ${package_dir})

# Relative to the file itself, so that `cmake --install --prefix` and moving the tree both work.
file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/ullage.pc.in ullage.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ullage.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
