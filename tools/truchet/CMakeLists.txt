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
