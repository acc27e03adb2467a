add_truchet_unittest(EmulatorTests
  AsyncTest.cpp
  AtomicTest.cpp
  BarrierTest.cpp
  BlackwellTest.cpp
  DriverTest.cpp
  ExecutionTest.cpp
  Harness.cpp
  MemoryTest.cpp
  RaceTest.cpp
  ReportTest.cpp
  TensorMemoryTest.cpp
  LINK TruchetEmulator)
target_precompile_headers(EmulatorTests PRIVATE Harness.h)
