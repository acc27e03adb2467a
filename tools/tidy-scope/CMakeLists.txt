# Only `make lint` builds this. It links nothing, since clang-tidy has loaded Clang.
add_library(TidyScope MODULE EXCLUDE_FROM_ALL TidyScope.cpp)
target_include_directories(TidyScope SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_options(TidyScope PRIVATE -O0 -fno-exceptions)
set_target_properties(TidyScope PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
