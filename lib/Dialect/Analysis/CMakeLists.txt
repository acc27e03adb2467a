add_truchet_library(TruchetAnalysis
  AccessSites.cpp
  ControlFlow.cpp
  Convergence.cpp
  Elections.cpp
  Footprint.cpp
  FreeLayout.cpp
  MmaSelection.cpp
  OrderingAnalysis.cpp
  OrderingRules.cpp
  RingCapacity.cpp
  RingUses.cpp
  TensorOrdering.cpp
  WorkItems.cpp
  USES_MLIR
  LINK TruchetDialect)
