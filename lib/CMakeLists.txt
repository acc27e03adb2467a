# Part of each shared library, which then loads on manylinux_2_34 systems.
add_library(TruchetOlderSystems OBJECT OlderSystems.cpp)
target_link_libraries(TruchetOlderSystems PRIVATE TruchetOptions)
target_link_options(TruchetOlderSystems INTERFACE
  LINKER:--wrap=arc4random
  LINKER:--wrap=_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE)

# A library uses only those listed before it.
add_subdirectory(Bundle)
add_subdirectory(Cuda)
add_subdirectory(Emulator)
add_subdirectory(Runtime)
add_subdirectory(Layout)
add_subdirectory(Target)
add_subdirectory(Dialect)
add_subdirectory(Conversion)
add_subdirectory(Compiler)
add_subdirectory(Profile)
add_subdirectory(StandIn)
add_subdirectory(Command)

# The shared library behind the command and the Python module.
get_property(libraries GLOBAL PROPERTY TRUCHET_LIBRARIES)
list(TRANSFORM libraries REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
add_library(libtruchet SHARED KeepStatics.cpp ${objects})
target_link_options(libtruchet PRIVATE LINKER:--wrap=__cxa_atexit)
target_link_libraries(libtruchet PRIVATE ${libraries})
truchet_export_only(libtruchet ${CMAKE_CURRENT_SOURCE_DIR}/libtruchet.map)
set_target_properties(libtruchet PROPERTIES
  OUTPUT_NAME truchet LIBRARY_OUTPUT_DIRECTORY ${TRUCHET_PACKAGE_DIR}/lib)

# For users of libtruchet: Truchet's options, without a second LLVMSupport.
add_library(TruchetShared INTERFACE)
target_link_libraries(TruchetShared INTERFACE libtruchet)
foreach(property INCLUDE_DIRECTORIES SYSTEM_INCLUDE_DIRECTORIES COMPILE_OPTIONS)
  get_target_property(value TruchetOptions INTERFACE_${property})
  set_property(TARGET TruchetShared PROPERTY INTERFACE_${property} ${value})
endforeach()
