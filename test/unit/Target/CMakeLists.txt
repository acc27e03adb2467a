add_truchet_unittest(TruchetTargetTests
  AtomsTest.cpp
  DescriptorTest.cpp
  EnginesTest.cpp
  GoldenTest.cpp
  LINK TruchetTarget
)
