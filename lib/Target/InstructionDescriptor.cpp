//===- InstructionDescriptor.cpp - tcgen05.mma's shape and types ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Descriptor.h"

#include "truchet/Layout/Error.h"

using namespace llvm;
using namespace truchet;

Expected<uint32_t> InstructionDescriptor::encode() const {
  assert(atom.family == MmaFamily::Tcgen05 && "only tcgen05 has a descriptor");
  const MmaType *aType = atom.findOperand(a), *bType = atom.findOperand(b);
  if (!aType || !bType)
    return makeLayoutError("{0} cannot multiply {1} by {2}", atom.name,
                           getName(a), getName(b));
  if (!atom.hasShape(m, n, ctaGroup))
    return makeLayoutError("{0} has no shape of {1} by {2} with a CTA group "
                           "of {3}",
                           atom.name, m, n, ctaGroup);
  uint32_t word = aType->code << 7 | bType->code << 10 |
                  uint32_t(aMajor == Major::MN) << 15 |
                  uint32_t(bMajor == Major::MN) << 16 | uint32_t(n / 8) << 17;
  if (atom.scale)
    return word | uint32_t(atom.scale->type == DataType::E8M0) << 23 |
           uint32_t(m / 128) << 27;
  return word | atom.accumulator.code << 4 | uint32_t(m / 16) << 24;
}
