# Each target's corpus is replayed as a test, with any compiler.
function(add_truchet_replay name)
  add_executable(${name}Replay Replay.cpp ${name}Fuzzer.cpp)
  target_link_libraries(${name}Replay PRIVATE ${ARGN})
  add_test(NAME ${name}Corpus COMMAND ${name}Replay ${CMAKE_CURRENT_SOURCE_DIR}/Corpus/${name})
endfunction()

add_truchet_replay(Npy TruchetRuntime)
target_sources(NpyReplay PRIVATE
  ${PROJECT_SOURCE_DIR}/lib/Command/HostTensor.cpp ${PROJECT_SOURCE_DIR}/lib/Command/Npy.cpp)
add_truchet_replay(Ptx TruchetEmulator)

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

set(TRUCHET_FUZZED_SOURCES "^(Ptx|Driver)/" CACHE STRING
    "A pattern for the emulator's files that PtxFuzzer instruments")
get_target_property(sources TruchetEmulator SOURCES)
list(FILTER sources INCLUDE REGEX "${TRUCHET_FUZZED_SOURCES}")
list(FILTER sources EXCLUDE REGEX "HostMath|OBJECTS")
list(TRANSFORM sources PREPEND Emulator/)
add_truchet_fuzzer(PtxFuzzer ${sources} LINK TruchetEmulator)
target_include_directories(PtxFuzzer PRIVATE ${PROJECT_SOURCE_DIR}/lib/Emulator)
target_precompile_headers(PtxFuzzer PRIVATE
  <llvm/Support/FormatVariadic.h> <llvm/Support/JSON.h> <cuda.h> <deque> <map> <mutex> <random>)
