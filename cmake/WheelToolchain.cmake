# A wheel is built with the tools that `make` uses, where they are installed, and
# so finds that build's objects in ccache. Any -DCMAKE_CXX_COMPILER wins.

find_program(TRUCHET_CLANG clang-22)
find_program(TRUCHET_CLANGXX clang++-22)
find_program(TRUCHET_LLD ld.lld-22)
if(TRUCHET_CLANGXX AND TRUCHET_LLD AND NOT DEFINED CACHE{CMAKE_CXX_COMPILER})
  set(CMAKE_C_COMPILER ${TRUCHET_CLANG})
  set(CMAKE_CXX_COMPILER ${TRUCHET_CLANGXX})
  foreach(kind EXE SHARED MODULE)
    set(CMAKE_${kind}_LINKER_FLAGS_INIT -fuse-ld=lld-22)
  endforeach()
endif()

find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  unset(CMAKE_CXX_COMPILER_LAUNCHER CACHE)
endif()
