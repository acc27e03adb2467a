add_truchet_library(TruchetRuntime
  Argument.cpp
  Device.cpp
  Evaluator.cpp
  Failure.cpp
  Kernel.cpp
  Streams.cpp
  TensorMap.cpp

  LINK
  TruchetBundle
  TruchetCuda
  TruchetEmulator
)

# The C API, in a library of its own that holds no compiler.
add_library(libtruchet-runtime SHARED CApi.cpp)
target_link_libraries(libtruchet-runtime PRIVATE TruchetRuntime)
target_compile_options(libtruchet-runtime PRIVATE -fno-exceptions)
truchet_export_only(libtruchet-runtime ${CMAKE_CURRENT_SOURCE_DIR}/libtruchet-runtime.map)
set_target_properties(libtruchet-runtime PROPERTIES
  OUTPUT_NAME truchet-runtime LIBRARY_OUTPUT_DIRECTORY ${TRUCHET_PACKAGE_DIR}/lib)

# The package's folder is also a prefix for find_package(Truchet).
include(CMakePackageConfigHelpers)
set(config_dir ${TRUCHET_PACKAGE_DIR}/lib/cmake/Truchet)
configure_file(${PROJECT_SOURCE_DIR}/cmake/TruchetConfig.cmake
               ${config_dir}/TruchetConfig.cmake COPYONLY)
write_basic_package_version_file(${config_dir}/TruchetConfigVersion.cmake
                                 COMPATIBILITY SameMinorVersion)
configure_file(${PROJECT_SOURCE_DIR}/include/truchet-c/Runtime.h
               ${TRUCHET_PACKAGE_DIR}/include/truchet-c/Runtime.h COPYONLY)
