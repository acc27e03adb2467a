add_truchet_library(TruchetDialect
  Actors.cpp
  BlackwellOps.cpp
  Dialect.cpp
  GatherOps.cpp
  GridOps.cpp
  KernelOps.cpp
  MemoryOps.cpp
  Mma.cpp
  Ops.cpp
  Overlay.cpp
  RawOps.cpp
  RingOps.cpp
  TileLayout.cpp
  TileOps.cpp
  View.cpp
  ViewOps.cpp
  WarpMma.cpp
  WarpScope.cpp
  USES_MLIR
  LINK TruchetLayout TruchetTarget MLIRArithDialect MLIRFunctionInterfaces MLIRIR
       MLIRSCFDialect MLIRUBDialect)
