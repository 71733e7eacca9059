# Gives the targets ullage::ullage (shared) and ullage::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ullage-targets.cmake)
