add_truchet_library(TruchetLayout
  Algebra.cpp
  IntTuple.cpp
  Layout.cpp
  Notation.cpp
  Swizzle.cpp
)
