add_truchet_unittest(RuntimeTests CApiTest.cpp KernelTest.cpp TensorMapTest.cpp
                     LINK TruchetRuntime libtruchet-runtime)
