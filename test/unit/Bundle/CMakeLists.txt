add_truchet_unittest(BundleTests DataTypeTest.cpp FormatTest.cpp LINK TruchetBundle)
