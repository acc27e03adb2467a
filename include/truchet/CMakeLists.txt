# truchet_tablegen(<file.td> <output> <flag>...): one generated header.
function(truchet_tablegen source output)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${output})
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${output}
    COMMAND mlir-tblgen ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${includes}
            -I${PROJECT_SOURCE_DIR}/include --write-if-changed -o ${output}
            -d ${output}.d
    DEPENDS ${source}
    DEPFILE ${output}.d)
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()

foreach(part Dialect:dialect Enums:enum Attributes:attrdef Types:typedef Ops:op)
  string(REPLACE ":" ";" part ${part})
  list(GET part 0 name)
  list(GET part 1 generator)
  set(source Dialect/IR/Types.td)
  if(name STREQUAL Ops)
    set(source Dialect/IR/Ops.td)
  endif()
  truchet_tablegen(${source} Dialect/IR/${name}.h.inc -gen-${generator}-decls)
  truchet_tablegen(${source} Dialect/IR/${name}.cpp.inc -gen-${generator}-defs)
endforeach()
truchet_tablegen(Dialect/IR/Interfaces.td Dialect/IR/Interfaces.h.inc
                 -gen-op-interface-decls)
truchet_tablegen(Dialect/IR/Interfaces.td Dialect/IR/Interfaces.cpp.inc
                 -gen-op-interface-defs)
truchet_tablegen(Dialect/Transforms/Passes.td Dialect/Transforms/Passes.h.inc
                 -gen-pass-decls -name Transforms)
truchet_tablegen(Conversion/Passes.td Conversion/Passes.h.inc
                 -gen-pass-decls -name Conversion)

add_custom_target(TruchetGenerated DEPENDS ${generated})
