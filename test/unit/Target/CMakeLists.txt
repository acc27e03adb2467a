add_truchet_unittest(TruchetTargetTests
  AtomsTest.cpp
  DescriptorTest.cpp
  GoldenTest.cpp
  LINK TruchetTarget
)
