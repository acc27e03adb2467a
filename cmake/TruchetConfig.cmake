# find_package(Truchet) defines:
#
#   Truchet::runtime   the C API, which loads and launches bundles
#   Truchet::truchet   the command, for compiling bundles during a build

get_filename_component(_truchet_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET Truchet::runtime)
  add_library(Truchet::runtime SHARED IMPORTED)
  set_target_properties(Truchet::runtime PROPERTIES
    IMPORTED_LOCATION "${_truchet_prefix}/lib/libtruchet-runtime.so"
    IMPORTED_SONAME libtruchet-runtime.so
    INTERFACE_INCLUDE_DIRECTORIES "${_truchet_prefix}/include")

  add_executable(Truchet::truchet IMPORTED)
  set_target_properties(Truchet::truchet PROPERTIES
    IMPORTED_LOCATION "${_truchet_prefix}/bin/truchet")
endif()
unset(_truchet_prefix)
