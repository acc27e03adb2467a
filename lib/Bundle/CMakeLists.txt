add_truchet_library(TruchetBundle
  Format.cpp
  Queries.cpp
)
