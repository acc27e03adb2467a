add_truchet_unittest(RuntimeTests CApiTest.cpp KernelTest.cpp
                     LINK TruchetRuntime libtruchet-runtime)
