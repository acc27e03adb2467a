add_truchet_unittest(TruchetLayoutTests
  GoldenTest.cpp
  LINK TruchetLayout
)
