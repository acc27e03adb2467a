add_truchet_unittest(EmulatorTests
  AsyncTest.cpp
  AtomicTest.cpp
  BarrierTest.cpp
  BlackwellTest.cpp
  CureTest.cpp
  DependentLaunchTest.cpp
  DriverTest.cpp
  ExecutionTest.cpp
  FormTest.cpp
  Harness.cpp
  LeniencyTest.cpp
  MemoryTest.cpp
  NarrowFloatTest.cpp
  RaceTest.cpp
  ReportTest.cpp
  TensorMapTest.cpp
  TensorMemoryTest.cpp
  LINK TruchetEmulator)
target_precompile_headers(EmulatorTests PRIVATE Harness.h)

add_truchet_unittest(TimingTests TimingTest.cpp LINK TruchetEmulator)
target_include_directories(TimingTests PRIVATE ${PROJECT_SOURCE_DIR}/lib/Emulator)
