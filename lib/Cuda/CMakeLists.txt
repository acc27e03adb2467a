add_truchet_library(TruchetCuda
  Driver.cpp

  LINK
  ${CMAKE_DL_LIBS}
)
