# Finds MLIR, Python and NVIDIA's cuda.h.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Truchet needs MLIR 22, but ${MLIR_DIR} has "
                      "${LLVM_PACKAGE_VERSION}; set MLIR_DIR")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)

# Debian's static MLIR libraries name the shared LLVM as a dependency. Truchet
# links LLVM statically, so that it starts quickly and loads beside another LLVM.
foreach(library IN LISTS MLIR_ALL_LIBS MLIR_EXPORTED_TARGETS)
  if(TARGET ${library})
    get_target_property(needs ${library} INTERFACE_LINK_LIBRARIES)
    if(needs)
      list(TRANSFORM needs REPLACE "^(\\$<LINK_ONLY:)?LLVM>?$" LLVMSupport)
      set_target_properties(${library} PROPERTIES
                            INTERFACE_LINK_LIBRARIES "${needs}")
    endif()
  endif()
endforeach()

# A wheel goes to machines that may lack LLVM's compression libraries.
if(SKBUILD)
  get_target_property(needs LLVMSupport INTERFACE_LINK_LIBRARIES)
  find_library(TRUCHET_STATIC_ZLIB libz.a)
  if(TRUCHET_STATIC_ZLIB)
    list(TRANSFORM needs REPLACE "^ZLIB::ZLIB$" ${TRUCHET_STATIC_ZLIB})
  endif()
  if(TARGET zstd::libzstd_static)
    list(TRANSFORM needs REPLACE "^zstd::libzstd_shared$" zstd::libzstd_static)
  endif()
  set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${needs}")
endif()

if(TRUCHET_BUILD_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
               OPTIONAL_COMPONENTS Development.SABIModule)
endif()

# A toolkit of CUDA 13 comes before NVIDIA's wheel, in pip's build as in any other.
function(truchet_is_cuda_13 result folder)
  file(STRINGS ${folder}/cuda.h version REGEX "define CUDA_VERSION 13")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_path(TRUCHET_CUDA_INCLUDE_DIR cuda.h REQUIRED NO_CMAKE_PATH
          HINTS ENV CUDA_HOME /usr/local/cuda ${Python_SITELIB} ${CMAKE_PREFIX_PATH}
          PATH_SUFFIXES include nvidia/cu13/include
          VALIDATOR truchet_is_cuda_13
          DOC "The folder that holds CUDA 13's cuda.h")
if(TRUCHET_CUDA_INCLUDE_DIR MATCHES "/nvidia/cu13/include/?$")
  truchet_link_folder(TRUCHET_CUDA_INCLUDE_DIR cuda)
endif()
