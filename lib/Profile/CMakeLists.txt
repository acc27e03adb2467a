add_truchet_library(TruchetProfile
  Json.cpp
  Measurement.cpp
  Prediction.cpp
  ReadStamps.cpp
  Svg.cpp
  Text.cpp
  Trace.cpp
  Wording.cpp

  LINK
  TruchetRuntime
  TruchetToolkit
)
