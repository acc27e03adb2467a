find_package(Eigen3 3.4 REQUIRED NO_MODULE)

add_truchet_library(TruchetEmulator
  Emulator.cpp
  Results.cpp
  Check/Accesses.cpp
  Check/Clock.cpp
  Check/Counts.cpp
  Check/History.cpp
  Check/Knowledge.cpp
  Check/MmaRegisters.cpp
  Check/Phases.cpp
  Check/RaceReport.cpp
  Check/Synchronization.cpp
  Check/TensorAccesses.cpp
  Driver/Device.cpp
  Driver/Driver.cpp
  Machine/Addressing.cpp
  Machine/Architecture.cpp
  Machine/Arithmetic/Bits.cpp
  Machine/Arithmetic/Compare.cpp
  Machine/Arithmetic/Convert.cpp
  Machine/Arithmetic/Float.cpp
  Machine/Arithmetic/Integer.cpp
  Machine/Arithmetic/Numbers.cpp
  Machine/Arithmetic/Packed.cpp
  Machine/Atomics.cpp
  Machine/Barriers.cpp
  Machine/BulkCopies.cpp
  Machine/Calls.cpp
  Machine/Cluster.cpp
  Machine/Collectives.cpp
  Machine/Control.cpp
  Machine/Copies.cpp
  Machine/Definedness.cpp
  Machine/Fragments.cpp
  Machine/Hang.cpp
  Machine/Heap.cpp
  Machine/HostMath.cpp
  Machine/Instructions.cpp
  Machine/Launch.cpp
  Machine/LaunchControl.cpp
  Machine/LoadStore.cpp
  Machine/Matrices.cpp
  Machine/Mbarrier.cpp
  Machine/Memory.cpp
  Machine/Report.cpp
  Machine/SharedMatrix.cpp
  Machine/SystemCalls.cpp
  Machine/TensorCore.cpp
  Machine/TensorMap.cpp
  Machine/TensorMemory.cpp
  Machine/TensorTransfers.cpp
  Machine/Warp.cpp
  Machine/Watch.cpp
  Machine/Wgmma.cpp
  Machine/Wmma.cpp
  Ptx/BlockOrder.cpp
  Ptx/Decoder.cpp
  Ptx/Lexer.cpp
  Ptx/Linker.cpp
  Ptx/Parser.cpp
  Ptx/Type.cpp)
target_include_directories(TruchetEmulator PRIVATE .)
target_link_libraries(TruchetEmulator PRIVATE Eigen3::Eigen)
# The host must round each operation as the PTX does.
target_compile_options(TruchetEmulator PRIVATE -ffp-contract=off -fno-math-errno
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
truchet_precompile_headers(TruchetEmulator
  <llvm/Support/FormatVariadic.h> <llvm/Support/JSON.h> <cuda.h> <deque> <map>
  <mutex> <random>)
set_source_files_properties(Machine/HostMath.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(TruchetEmulatorAvx2 OBJECT Machine/HostMath.cpp)
  target_include_directories(TruchetEmulatorAvx2 PRIVATE .)
  target_link_libraries(TruchetEmulatorAvx2 PRIVATE TruchetOptions Eigen3::Eigen)
  target_compile_definitions(TruchetEmulatorAvx2 PRIVATE TRUCHET_FOR_AVX2)
  target_compile_options(TruchetEmulatorAvx2 PRIVATE -mavx2 -mfma -fno-exceptions)
  target_sources(TruchetEmulator PRIVATE $<TARGET_OBJECTS:TruchetEmulatorAvx2>)
endif()
