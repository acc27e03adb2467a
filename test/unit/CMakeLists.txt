find_package(GTest REQUIRED CONFIG)

add_subdirectory(Bundle)
add_subdirectory(Emulator)
add_subdirectory(Runtime)
add_subdirectory(Layout)
add_subdirectory(Target)
add_subdirectory(Compiler)
