add_truchet_unittest(TruchetLayoutTests
  AxisLayoutTest.cpp
  GoldenTest.cpp
  LayoutTest.cpp
  PropertyTest.cpp
  TileLayoutTest.cpp
  LINK TruchetLayout
)
