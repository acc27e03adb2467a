# A library, because an executable's objects cannot share the precompiled header.
add_library(TruchetOptMain OBJECT truchet-opt.cpp)
target_link_libraries(TruchetOptMain PUBLIC MLIROptLib TruchetPipeline)
truchet_use_mlir(TruchetOptMain)

add_executable(truchet-opt)
target_link_libraries(truchet-opt PRIVATE TruchetOptMain)
