# libFuzzer targets, built by name: `ninja NpyFuzzer`. Each compiles the sources
# that it fuzzes again, with instrumentation.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  return()
endif()

# add_truchet_fuzzer(<name> <source under lib/>... LINK <library>...)
function(add_truchet_fuzzer name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  list(TRANSFORM ARG_UNPARSED_ARGUMENTS PREPEND ${PROJECT_SOURCE_DIR}/lib/)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cpp ${ARG_UNPARSED_ARGUMENTS})
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(${name} PRIVATE -O1 -gline-tables-only -UNDEBUG ${sanitizers})
  target_link_options(${name} PRIVATE ${sanitizers})
  target_link_libraries(${name} PRIVATE ${ARG_LINK})
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

add_truchet_fuzzer(BundleFuzzer Bundle/Format.cpp Bundle/Queries.cpp LINK TruchetOptions)
add_truchet_fuzzer(NpyFuzzer Command/HostTensor.cpp Command/Npy.cpp LINK TruchetRuntime)

get_target_property(sources TruchetEmulator SOURCES)
list(FILTER sources INCLUDE REGEX "\\.cpp$")
list(FILTER sources EXCLUDE REGEX "HostMath")
list(TRANSFORM sources PREPEND Emulator/)
add_truchet_fuzzer(PtxFuzzer ${sources} LINK TruchetEmulator)
target_include_directories(PtxFuzzer PRIVATE ${PROJECT_SOURCE_DIR}/lib/Emulator)
target_precompile_headers(PtxFuzzer PRIVATE
  <llvm/Support/FormatVariadic.h> <llvm/Support/JSON.h> <cuda.h> <deque> <map> <mutex> <random>)
