add_truchet_library(TruchetTransforms
  AllocateShared.cpp
  AllocateTensorMemory.cpp
  AssignWarps.cpp
  AwaitCommits.cpp
  ChooseSwizzles.cpp
  DeferReleases.cpp
  InferLayouts.cpp
  LowerRings.cpp
  PlaceWaits.cpp
  PromoteVariables.cpp
  ShareAtomics.cpp
  SplitReductions.cpp
  StripDebug.cpp
  UseTensorMemory.cpp
  UseWarpMma.cpp
  USES_MLIR
  LINK TruchetAnalysis MLIRPass)
