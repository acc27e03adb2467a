add_executable(truchet truchet.cpp)
target_link_libraries(truchet PRIVATE TruchetShared)
add_dependencies(truchet TruchetLibcudart)
# A wheel's interpreter is the one that it is installed for, not the builder's.
if(NOT SKBUILD)
  set(build_python ${Python_EXECUTABLE})
endif()
target_compile_definitions(truchet PRIVATE TRUCHET_BUILD_PYTHON="${build_python}")
set_target_properties(truchet PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${TRUCHET_PACKAGE_DIR}/bin
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib")

# What pip puts on PATH.
add_executable(TruchetLauncher launcher.cpp)
target_link_libraries(TruchetLauncher PRIVATE TruchetOptions ${CMAKE_DL_LIBS})
target_link_options(TruchetLauncher PRIVATE LINKER:--as-needed)
set_target_properties(TruchetLauncher PROPERTIES
  OUTPUT_NAME truchet RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
