//===- Extremum.cpp - The least or greatest of some words -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Extremum.h"
#include "Instructions/Arithmetic/Numbers.h"

using namespace truchet::emulator;

std::optional<Extremum> Extremum::take(Decoder &decoder) {
  std::optional<unsigned> isMax = decoder.takeOneOf({"min", "max"});
  if (!isMax)
    return std::nullopt;
  Extremum extremum{decoder.takeType({Type::U32, Type::S32, Type::F32}),
                    *isMax != 0};
  if (extremum.type == Type::F32) {
    extremum.ofMagnitudes = decoder.take("abs");
    extremum.propagatesNan = decoder.take("NaN");
  }
  return extremum;
}

uint32_t Extremum::find(llvm::ArrayRef<uint32_t> words) const {
  if (type != Type::F32) {
    auto isLess = [&](uint32_t a, uint32_t b) {
      return type == Type::S32 ? int32_t(a) < int32_t(b) : a < b;
    };
    return isMax ? *llvm::max_element(words, isLess)
                 : *llvm::min_element(words, isLess);
  }
  float result = NAN;
  for (uint32_t word : words) {
    float value = ofMagnitudes ? std::fabs(toFloat(word)) : toFloat(word);
    if (propagatesNan && std::isnan(value))
      return toBits(canonicalize(value));
    result =
        isMax ? maximumNumber(result, value) : minimumNumber(result, value);
  }
  return toBits(canonicalize(result));
}
