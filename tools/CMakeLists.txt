set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_subdirectory(truchet)
if(TRUCHET_BUILD_TESTS)
  add_subdirectory(tidy-scope)
  add_subdirectory(truchet-opt)
endif()
