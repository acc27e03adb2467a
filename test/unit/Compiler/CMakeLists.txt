add_truchet_unittest(CompilerTests CacheTest.cpp PtxasTest.cpp LINK TruchetToolkit)
