add_truchet_library(TruchetTransforms
  AllocateShared.cpp
  AssignWarps.cpp
  ChooseSwizzles.cpp
  ControlFlow.cpp
  DeferReleases.cpp
  Footprint.cpp
  FreeLayout.cpp
  InferLayouts.cpp
  LowerRings.cpp
  OrderingAnalysis.cpp
  PlaceWaits.cpp
  PromoteVariables.cpp
  RingUses.cpp
  StripDebug.cpp
  UseWarpMma.cpp
  USES_MLIR
  LINK TruchetDialect MLIRPass)
