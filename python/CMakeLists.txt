find_package(nanobind REQUIRED CONFIG HINTS ${Python_SITELIB}/nanobind/cmake)
truchet_link_folder(NB_DIR nanobind)

# From Python 3.12 on, a wheel's module keeps to the stable ABI.
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(TruchetPython ${abi} NB_SUPPRESS_WARNINGS NB_DOMAIN truchet
  native/Arguments.cpp
  native/BuilderBindings.cpp
  native/CompilerBindings.cpp
  native/Fingerprint.cpp
  native/GuardBindings.cpp
  native/LayoutBindings.cpp
  native/Module.cpp
  native/ProfileBindings.cpp
  native/RuntimeBindings.cpp
  native/Threads.cpp
)
target_link_libraries(TruchetPython PRIVATE TruchetShared)
set_target_properties(TruchetPython PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${TRUCHET_PACKAGE_DIR}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/lib")
add_dependencies(TruchetPython truchet)

# The built package links to the sources, so that an edit needs no build.
file(MAKE_DIRECTORY ${TRUCHET_PACKAGE_DIR})
file(GLOB built ${TRUCHET_PACKAGE_DIR}/*)
foreach(link IN LISTS built)
  if(IS_SYMLINK ${link})
    file(REMOVE ${link})
  endif()
endforeach()
file(GLOB sources CONFIGURE_DEPENDS truchet/[a-z]* truchet/_[a-z]* truchet/__*.py)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${TRUCHET_PACKAGE_DIR})
  file(CREATE_LINK ${source} ${TRUCHET_PACKAGE_DIR}/${name} SYMBOLIC)
endforeach()
