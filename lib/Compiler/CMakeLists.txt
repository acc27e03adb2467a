add_truchet_library(TruchetToolkit
  Cache.cpp
  CompileCached.cpp
  Ptxas.cpp

  LINK
  TruchetBundle
)
