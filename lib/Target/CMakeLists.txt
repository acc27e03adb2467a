add_truchet_library(TruchetTarget
  Atoms.cpp
  InstructionDescriptor.cpp
  MatrixDescriptor.cpp
  Target.cpp
  LINK TruchetBundle TruchetLayout
)
