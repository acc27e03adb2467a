add_truchet_library(TruchetDialect
  Actors.cpp
  Combiner.cpp
  Dialect.cpp
  KernelOps.cpp
  LayoutConstraints.cpp
  MemoryOps.cpp
  Mma.cpp
  MmaInstruction.cpp
  MmaOps.cpp
  Ops.cpp
  Overlay.cpp
  Remarks.cpp
  RingOps.cpp
  SumLayouts.cpp
  SyncOps.cpp
  TensorMemory.cpp
  TileLayout.cpp
  TileOps.cpp
  View.cpp
  ViewOps.cpp
  WarpMma.cpp
  WarpScope.cpp
  WorkOps.cpp
  USES_MLIR
  LINK TruchetLayout TruchetTarget MLIRArithDialect MLIRFunctionInterfaces MLIRIR
       MLIRSCFDialect MLIRUBDialect)
