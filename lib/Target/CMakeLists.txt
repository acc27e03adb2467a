add_truchet_library(TruchetTarget
  Atoms.cpp
  ConversionCost.cpp
  Engines.cpp
  InstructionDescriptor.cpp
  MatrixDescriptor.cpp
  MmaAtoms.cpp
  Target.cpp
  LINK TruchetBundle TruchetLayout
)
