add_truchet_unittest(TruchetLayoutTests
  GoldenTest.cpp
  LayoutTest.cpp
  PropertyTest.cpp
  LINK TruchetLayout
)
