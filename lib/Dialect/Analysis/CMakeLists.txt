add_truchet_library(TruchetAnalysis
  AccessSites.cpp
  ControlFlow.cpp
  Convergence.cpp
  Elections.cpp
  Footprint.cpp
  FreeLayout.cpp
  OrderingAnalysis.cpp
  RingCapacity.cpp
  RingUses.cpp
  USES_MLIR
  LINK TruchetDialect)
