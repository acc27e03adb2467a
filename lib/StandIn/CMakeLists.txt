# What the command shares with the processes that it checks.
add_truchet_library(TruchetStandIn
  Log.cpp
  Settings.cpp
  Suppressions.cpp

  LINK
  TruchetEmulator
)

include(CudaNames)
truchet_list_driver_revisions(DriverRevisions.inc)
truchet_list_runtime_errors(RuntimeErrors.inc)
truchet_list_calls(Driver cuda.h
  # Their first versions have today's signatures.
  cuCtxDestroy cuCtxPopCurrent cuCtxPushCurrent cuDeviceGetUuid
  cuDevicePrimaryCtxRelease cuDevicePrimaryCtxReset cuDevicePrimaryCtxSetFlags
  cuEventDestroy cuEventElapsedTime cuMemHostRegister cuStreamDestroy)
truchet_list_calls(Runtime cuda_runtime_api.h)

# add_stand_in(<target> <part> <file name> <source>...)
#
# The libraries have a folder of their own, which is on no search path. They are
# loaded into any program, and so bring their own C++ library and show none of it.
# The unwinder is the system's, since Debian's static one needs glibc 2.35.
function(add_stand_in name part file)
  add_library(${name} SHARED ${ARGN})
  set(aliases ${CMAKE_CURRENT_BINARY_DIR}/${part}Aliases.ld)
  string(REGEX MATCH "^lib[a-z]+" stem ${file})
  truchet_export_only(${name} ${CMAKE_CURRENT_SOURCE_DIR}/${part}/${stem}.map)
  target_include_directories(${name} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${name} PRIVATE -fno-exceptions)
  target_link_libraries(${name} PRIVATE TruchetOptions ${aliases})
  target_link_options(${name} PRIVATE -static-libstdc++ LINKER:-z,nodelete)
  set_target_properties(${name} PROPERTIES
    OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${TRUCHET_PACKAGE_DIR}/lib/stand-in
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
endfunction()

# The emulator's objects are named, since no archive displaces a weak stub.
add_stand_in(TruchetLibcuda Driver libcuda.so.1
  Driver/Lookup.cpp
  Driver/Reports.cpp
  Driver/Session.cpp
  Driver/Stubs.cpp
  ../KeepStatics.cpp
  $<TARGET_OBJECTS:TruchetEmulator>)
target_link_libraries(TruchetLibcuda PRIVATE TruchetProfile TruchetStandIn)
target_link_options(TruchetLibcuda PRIVATE LINKER:--wrap=__cxa_atexit)

add_stand_in(TruchetLibcudart Runtime libcudart.so.13
  Runtime/Devices.cpp
  Runtime/Errors.cpp
  Runtime/Kernels.cpp
  Runtime/Memory.cpp
  Runtime/Registry.cpp
  Runtime/Streams.cpp
  Runtime/Stubs.cpp)
target_link_libraries(TruchetLibcudart PRIVATE TruchetLibcuda)
