add_truchet_library(TruchetBundle
  DataType.cpp
  Format.cpp
  Queries.cpp
)
