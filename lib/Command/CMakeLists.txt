set(LLVM_TABLEGEN_EXE ${LLVM_TOOLS_BINARY_DIR}/llvm-tblgen)
set(LLVM_TARGET_DEFINITIONS Options.td)
tablegen(LLVM Options.inc -gen-opt-parser-defs -I${LLVM_INCLUDE_DIR})

add_truchet_library(TruchetCommand
  ${CMAKE_CURRENT_BINARY_DIR}/Options.inc
  ChildProcess.cpp
  Command.cpp
  CompileCommand.cpp
  Execution.cpp
  HostArgument.cpp
  HostTensor.cpp
  Input.cpp
  LayoutCommand.cpp
  LayoutDrawing.cpp
  LayoutExpression.cpp
  LayoutFunctions.cpp
  Npy.cpp
  ProfileCommand.cpp
  ProgramCommand.cpp
  ProgramProfile.cpp
  Python.cpp
  Report.cpp
  RunCommand.cpp
  Verdict.cpp

  LINK
  LLVMOption
  TruchetProfile
  TruchetRuntime
  TruchetStandIn
  TruchetTarget
  TruchetToolkit
)
target_include_directories(TruchetCommand SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(TruchetCommand PRIVATE TRUCHET_VERSION="${PROJECT_VERSION}")
