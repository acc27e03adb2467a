# Lists the names in CUDA's headers, for the stand-ins to export. Each function
# writes into the current build folder.

# truchet_find_in_header(<variable> <header> <regex> <replacement>): a sorted
# list with the replacement for each distinct match.
function(truchet_find_in_header variable header regex replacement)
  set(path ${TRUCHET_CUDA_INCLUDE_DIR}/${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(REGEX MATCHALL "${regex}" found "${text}")
  list(TRANSFORM found REPLACE "${regex}" "${replacement}")
  list(REMOVE_DUPLICATES found)
  list(SORT found)
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# truchet_list_calls(<part> <header> [<call>...])
#
# <part>Calls.inc has TRUCHET_CALL(symbol) or TRUCHET_ALIAS(symbol) for each
# symbol, in order. The linker script <part>Aliases.ld defines the aliases: those
# for a per-thread default stream, and each <call>, which stands for <call>_v2.
function(truchet_list_calls part header)
  set(name "(cu(da)?[A-Z][A-Za-z0-9_]*)")
  truchet_find_in_header(declared ${header} "CUDA(RT)?API[ \n]+${name}" "\\2")
  truchet_find_in_header(renamed ${header}
    "#define +cu[A-Za-z0-9_]+ +(__CUDA[A-Z_]+[(])?${name}" "\\2")
  truchet_find_in_header(ptds ${header} "_API_PTDS[(]${name}" "\\1_ptds")
  truchet_find_in_header(ptsz ${header} "_API_PTSZ[(]${name}" "\\1_ptsz")
  set(aliases ${ptds} ${ptsz} ${ARGN})
  set(symbols ${declared} ${renamed} ${aliases})
  list(REMOVE_DUPLICATES symbols)
  list(SORT symbols)

  foreach(symbol IN LISTS symbols)
    if(NOT symbol IN_LIST aliases)
      string(APPEND calls "TRUCHET_CALL(${symbol})\n")
      continue()
    endif()
    string(APPEND calls "TRUCHET_ALIAS(${symbol})\n")
    if(symbol MATCHES "(.*)_pt(ds|sz)$")
      string(APPEND script "${symbol} = ${CMAKE_MATCH_1};\n")
    else()
      string(APPEND script "${symbol} = ${symbol}_v2;\n")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT ${part}Calls.inc CONTENT "${calls}")
  file(CONFIGURE OUTPUT ${part}Aliases.ld CONTENT "${script}")
endfunction()

# TRUCHET_REVISION(call, version) for each signature that a driver call has had.
function(truchet_list_driver_revisions output)
  truchet_find_in_header(lines cudaTypedefs.h "[*]PFN_(cu[A-Za-z0-9]+)_v([0-9]+)[)]"
                         "TRUCHET_REVISION(\\1, \\2)\n")
  list(JOIN lines "" text)
  file(CONFIGURE OUTPUT ${output} CONTENT "${text}")
endfunction()

# TRUCHET_ERROR(name) for each of the runtime's errors.
function(truchet_list_runtime_errors output)
  truchet_find_in_header(lines driver_types.h "\n +(cudaSuccess|cudaError[A-Za-z0-9]+) += "
                         "TRUCHET_ERROR(\\1)\n")
  list(JOIN lines "" text)
  file(CONFIGURE OUTPUT ${output} CONTENT "${text}")
endfunction()
