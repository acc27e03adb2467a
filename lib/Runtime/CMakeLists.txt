add_truchet_library(TruchetRuntime
  Argument.cpp
  Device.cpp
  Evaluator.cpp
  Failure.cpp
  Kernel.cpp
  TensorMap.cpp

  LINK
  TruchetBundle
  TruchetCuda
  $<TARGET_NAME_IF_EXISTS:TruchetEmulator>
)
