add_truchet_unittest(BundleTests FormatTest.cpp LINK TruchetBundle)
