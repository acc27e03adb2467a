# A wheel is built with the tools that `make` uses, where they are installed, and
# so finds that build's objects in ccache. Any -DCMAKE_CXX_COMPILER wins.

find_program(TRUCHET_CLANGXX clang++-22)
find_program(TRUCHET_LLD ld.lld-22)
if(TRUCHET_CLANGXX AND TRUCHET_LLD AND NOT CMAKE_CXX_COMPILER)
  set(CMAKE_C_COMPILER clang-22 CACHE STRING "")
  set(CMAKE_CXX_COMPILER clang++-22 CACHE STRING "")
  foreach(kind EXE SHARED MODULE)
    set(CMAKE_${kind}_LINKER_FLAGS_INIT -fuse-ld=lld-22)
  endforeach()
endif()

find_program(TRUCHET_CCACHE ccache)
if(TRUCHET_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ccache CACHE STRING "")
endif()
