add_truchet_library(TruchetToolkit
  Cache.cpp
  CompileCached.cpp
  Ptxas.cpp
  Spills.cpp

  LINK
  TruchetBundle
  TruchetTarget
)

add_truchet_library(TruchetPipeline
  PassOrder.cpp
  Pipeline.cpp
  Simplify.cpp

  USES_MLIR
  LINK
  MLIRTransforms
  TruchetConversion
  TruchetTransforms
)

add_truchet_library(TruchetCompiler
  Diagnostics.cpp
  EmitPtx.cpp
  InsertStamps.cpp
  LaunchDescription.cpp
  Program.cpp
  ProgramBuilder.cpp
  RemarkCollector.cpp

  USES_MLIR
  LINK
  MLIRAsmParser
  MLIRBuiltinToLLVMIRTranslation
  MLIRBytecodeWriter
  MLIRLLVMIRTransforms
  MLIRLLVMToLLVMIRTranslation
  MLIRNVVMToLLVMIRTranslation
  MLIRParser
  MLIRTargetLLVMIRExport
  TruchetBundle
  TruchetPipeline
  LLVMFrontendOpenMP
  LLVMNVPTXCodeGen
  LLVMNVPTXDesc
  LLVMNVPTXInfo
  LLVMPasses
)
