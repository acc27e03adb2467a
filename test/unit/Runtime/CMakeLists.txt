if(TARGET TruchetEmulator)
add_truchet_unittest(RuntimeTests KernelTest.cpp LINK TruchetRuntime)
endif()
