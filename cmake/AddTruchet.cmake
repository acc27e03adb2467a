# The compile options of every Truchet target, and helpers that declare them.

add_library(TruchetOptions INTERFACE)
target_include_directories(TruchetOptions INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(TruchetOptions SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR}/include ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS}
  ${TRUCHET_CUDA_INCLUDE_DIR})
target_compile_options(TruchetOptions INTERFACE
  -Wall -Wextra -Werror -Wno-unused-parameter -Wno-missing-field-initializers
  # Clang 22 objects to the inside of libstdc++ 12's std::stable_sort.
  $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>
  -ffunction-sections -fdata-sections -fno-semantic-interposition)
target_link_options(TruchetOptions INTERFACE LINKER:--gc-sections)
target_link_libraries(TruchetOptions INTERFACE LLVMSupport)

# Parsing these is most of what a file without MLIR costs to compile or to lint.
set(TRUCHET_COMMON_HEADERS
  <llvm/ADT/StringExtras.h> <llvm/ADT/StringMap.h> <llvm/Support/FileSystem.h>
  <llvm/Support/FormatVariadic.h> <llvm/Support/JSON.h> <map> <mutex> <variant>)

# truchet_share_headers(<target> <owner> <header>...): uses the headers that
# <owner> precompiles. Both must have the same compile options.
function(truchet_share_headers name owner)
  target_compile_options(${name} PRIVATE
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  if(name STREQUAL owner)
    truchet_precompile_headers(${name} ${ARGN})
  else()
    target_precompile_headers(${name} REUSE_FROM ${owner})
  endif()
endfunction()

# add_truchet_library(<name> <source>... [USES_MLIR] [LINK <library>...])
#
# A static library, all of which also goes into the shared libtruchet.
function(add_truchet_library name)
  cmake_parse_arguments(ARG "USES_MLIR" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC TruchetOptions ${ARG_LINK})
  target_compile_options(${name} PRIVATE -fno-exceptions)
  set_property(GLOBAL APPEND PROPERTY TRUCHET_LIBRARIES ${name})
  if(ARG_USES_MLIR)
    truchet_use_mlir(${name})
  elseif(NOT name STREQUAL TruchetEmulator) # Its options need a header of its own.
    truchet_share_headers(${name} TruchetBundle ${TRUCHET_COMMON_HEADERS})
  endif()
endfunction()

# add_truchet_unittest(<name> <source>... LINK <library>...)
function(add_truchet_unittest name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)
  if(NOT name STREQUAL EmulatorTests) # These precompile their harness.
    truchet_share_headers(${name} BundleTests <gmock/gmock.h> ${TRUCHET_COMMON_HEADERS})
  endif()
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# The Python package, which also holds the command and the shared libraries.
set(TRUCHET_PACKAGE_DIR ${PROJECT_BINARY_DIR}/python/truchet)

# truchet_export_only(<shared library> <version script>)
function(truchet_export_only name script)
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${script},-Bsymbolic,--as-needed,--no-undefined
    LINKER:--build-id=sha1)
  target_link_libraries(${name} PRIVATE TruchetOlderSystems)
  set_property(TARGET ${name} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

# truchet_use_mlir(<target>): builds on the dialect's headers, precompiled once.
function(truchet_use_mlir name)
  add_dependencies(${name} TruchetGenerated)
  # These files are mostly templates, and little of the compiler's time.
  target_compile_options(${name} PRIVATE -fno-exceptions $<$<CONFIG:Release>:-O1>)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  truchet_share_headers(${name} TruchetDialect <../lib/Precompiled.h>)
endfunction()
