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

# A wheel holds no links, and a script would start Python for every command. So
# pip gets a copy of the small executable, which knows where pip puts packages.
install(TARGETS truchet RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
foreach(packages lib/${python}/site-packages lib64/${python}/site-packages
                 lib/${python}/dist-packages .)
  set_property(TARGET truchet APPEND PROPERTY
               INSTALL_RPATH "$ORIGIN/../${packages}/truchet/lib")
endforeach()
