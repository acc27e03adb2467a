# Lets ccache share objects between checkouts, and with a wheel's build.

# truchet_precompile_headers(<target> <header>...): names them as <header.h>,
# since CMake would write an absolute path into the text that ccache hashes.
#
# A precompiled header holds absolute paths, so each build folder makes its own,
# and ccache is given a constant to hash in its stead. That loses nothing: each
# file also includes the header as text, which ccache hashes as usual.
function(truchet_precompile_headers name)
  target_precompile_headers(${name} PRIVATE ${ARGN})
  file(CONFIGURE CONTENT "${name}\n" OUTPUT
       ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}.dir/cmake_pch.hxx.pch.sum)
endfunction()

# truchet_link_folder(<variable> <name>): gives a dependency's folder a fixed
# path in the build folder, wherever a virtual environment has put it.
function(truchet_link_folder variable name)
  set(link ${PROJECT_BINARY_DIR}/dependencies/${name})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/dependencies)
  file(CREATE_LINK ${${variable}} ${link} SYMBOLIC)
  set(${variable} ${link} PARENT_SCOPE)
endfunction()

if(NOT CMAKE_CXX_COMPILER_LAUNCHER MATCHES "(^|/)ccache$")
  return()
endif()

list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env
  CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_PCH_EXTSUM=1
  CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime,pch_defines,time_macros
  "CCACHE_IGNOREOPTIONS=-Xclang=-include/*")

if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER 16)
  # ccache does not make this header's path relative, but can ignore one word.
  set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH
      -Xclang -include-pch -Xclang <PCH_FILE> -Xclang=-include<PCH_HEADER>)
endif()
