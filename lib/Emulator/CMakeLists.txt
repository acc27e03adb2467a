find_package(Eigen3 3.4 REQUIRED NO_MODULE)

add_truchet_library(TruchetEmulator
  Awaited.cpp
  Emulator.cpp
  Results.cpp
  Check/Accesses.cpp
  Check/Clock.cpp
  Check/Counts.cpp
  Check/DeferredLoads.cpp
  Check/DependentLaunches.cpp
  Check/GridBarrier.cpp
  Check/History.cpp
  Check/Knowledge.cpp
  Check/Leniencies.cpp
  Check/LoadedRegisters.cpp
  Check/MmaRegisters.cpp
  Check/Phases.cpp
  Check/RaceReport.cpp
  Check/SharedArrays.cpp
  Check/Synchronization.cpp
  Check/TensorAccesses.cpp
  Driver/Allocations.cpp
  Driver/Arguments.cpp
  Driver/Contexts.cpp
  Driver/Device.cpp
  Driver/Errors.cpp
  Driver/Fatbin.cpp
  Driver/Functions.cpp
  Driver/Graphs.cpp
  Driver/Launches.cpp
  Driver/Modules.cpp
  Driver/Occupancy.cpp
  Driver/Pools.cpp
  Driver/Properties.cpp
  Driver/Streams.cpp
  Driver/TensorMaps.cpp
  Driver/Transfers.cpp
  Driver/UserObjects.cpp
  Instructions/Arithmetic/Bits.cpp
  Instructions/Arithmetic/Compare.cpp
  Instructions/Arithmetic/Convert.cpp
  Instructions/Arithmetic/Float.cpp
  Instructions/Arithmetic/Integer.cpp
  Instructions/Arithmetic/NarrowConvert.cpp
  Instructions/Arithmetic/Numbers.cpp
  Instructions/Arithmetic/Packed.cpp
  Instructions/Atomics.cpp
  Instructions/Barriers.cpp
  Instructions/BlockScaling.cpp
  Instructions/BulkCopies.cpp
  Instructions/Calls.cpp
  Instructions/Collectives.cpp
  Instructions/Control.cpp
  Instructions/Copies.cpp
  Instructions/Extremum.cpp
  Instructions/Fragments.cpp
  Instructions/Instructions.cpp
  Instructions/LaunchControl.cpp
  Instructions/LoadStore.cpp
  Instructions/Matrices.cpp
  Instructions/Mbarrier.cpp
  Instructions/SharedMatrix.cpp
  Instructions/SubByte.cpp
  Instructions/SystemCalls.cpp
  Instructions/TensorCopies.cpp
  Instructions/TensorCore.cpp
  Instructions/TensorMma.cpp
  Instructions/TensorProducts.cpp
  Instructions/TensorTransfers.cpp
  Instructions/WarpMma.cpp
  Instructions/Wgmma.cpp
  Instructions/Wmma.cpp
  Machine/Addressing.cpp
  Machine/Architecture.cpp
  Machine/Cluster.cpp
  Machine/Definedness.cpp
  Machine/Hang.cpp
  Machine/Heap.cpp
  Machine/HostMath.cpp
  Machine/Launch.cpp
  Machine/Memory.cpp
  Machine/ProgressLine.cpp
  Machine/Report.cpp
  Machine/TensorMap.cpp
  Machine/TensorMemory.cpp
  Machine/Traffic.cpp
  Machine/Warp.cpp
  Machine/Watch.cpp
  Ptx/BlockOrder.cpp
  Ptx/Decoder.cpp
  Ptx/Lexer.cpp
  Ptx/Linker.cpp
  Ptx/Parser.cpp
  Ptx/Type.cpp
  Timing/Analysis.cpp
  Timing/Diagnoses.cpp
  Timing/Effects.cpp
  Timing/FlowGraph.cpp
  Timing/Gpu.cpp
  Timing/Grid.cpp
  Timing/Join.cpp
  Timing/Landmarks.cpp
  Timing/MemoryPath.cpp
  Timing/Model.cpp
  Timing/Operations.cpp
  Timing/PathFinder.cpp
  Timing/Profiler.cpp
  Timing/Recorder.cpp
  Timing/Rehearsal.cpp
  Timing/Replay.cpp
  Timing/Reuse.cpp
  Timing/Sampler.cpp
  Timing/Sass.cpp
  Timing/Slice.cpp
  Timing/StaleData.cpp
  Timing/Tags.cpp
  Timing/Tickets.cpp)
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
