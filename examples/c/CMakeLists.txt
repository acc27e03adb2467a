# cmake -S . -B build -DTruchet_ROOT="$(truchet --prefix)" && cmake --build build
# build/gemm build/gemm.bundle
cmake_minimum_required(VERSION 3.25)
project(TruchetExample LANGUAGES C)

find_package(Truchet 0.1 REQUIRED)

# The shapes only select a compilation: the bundle runs any M, N and K.
add_custom_command(OUTPUT gemm.bundle
  COMMAND Truchet::truchet compile gemm --emit bundle -o gemm.bundle
          --arg a=bf16[256,128] --arg b=bf16[256,128] --arg c=bf16[256,256]
  DEPENDS Truchet::truchet
  VERBATIM)

add_executable(gemm gemm.c gemm.bundle)
target_link_libraries(gemm PRIVATE Truchet::runtime)
