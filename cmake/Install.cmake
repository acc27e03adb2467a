# Installs the command, the libraries, the C header and the CMake package. In a
# wheel the prefix is the Python package's folder.

install(TARGETS truchet RUNTIME DESTINATION bin)
install(TARGETS libtruchet libtruchet-runtime LIBRARY DESTINATION lib)
install(TARGETS TruchetLibcuda TruchetLibcudart LIBRARY DESTINATION lib/stand-in)
install(DIRECTORY ${TRUCHET_PACKAGE_DIR}/include DESTINATION .)
install(DIRECTORY ${TRUCHET_PACKAGE_DIR}/lib/cmake DESTINATION lib)
if(NOT SKBUILD)
  return()
endif()

install(TARGETS TruchetPython LIBRARY DESTINATION .)
install(TARGETS TruchetLauncher RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
