//===- MatrixDescriptor.cpp - Operands in shared memory -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Descriptor.h"

#include "truchet/Layout/Error.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;
using namespace truchet;

/// Whether leadingBytes steps along MN and strideBytes along K.
static bool leadsAlongMN(const MatrixDescriptor &descriptor) {
  return descriptor.major == Major::MN && descriptor.swizzleBytes != 0;
}

int64_t MatrixDescriptor::getByteOffset(int64_t mn, int64_t k,
                                        int elementBits) const {
  Layout atom = getSharedAtom(major, swizzleBytes, elementBits);
  int64_t rows = atom.getMode(0).size(), columns = atom.getMode(1).size();
  int64_t mnBytes = strideBytes, kBytes = leadingBytes;
  if (leadsAlongMN(*this))
    std::swap(mnBytes, kBytes);
  return atom(mn % rows + rows * (k % columns)) * elementBits / 8 +
         mn / rows * mnBytes + k / columns * kBytes;
}

/// The fields that wgmma and tcgen05 have in common.
static uint64_t encodeAddresses(const MatrixDescriptor &descriptor,
                                int64_t startAddress) {
  assert(startAddress % sharedChunkBytes == 0 && "misaligned operand");
  return MatrixDescriptor::encodeBytes(startAddress) |
         MatrixDescriptor::encodeBytes(descriptor.leadingBytes) << 16 |
         MatrixDescriptor::encodeBytes(descriptor.strideBytes) << 32;
}

/// Bits 62 and 63. tcgen05's field starts one bit lower and has codes twice as
/// large, which comes to the same.
static uint64_t encodeSwizzle(int swizzleBytes) {
  constexpr int widthByCode[] = {0, 128, 64, 32};
  return uint64_t(find(widthByCode, swizzleBytes) - widthByCode) << 62;
}

uint64_t MatrixDescriptor::encodeWgmma(int64_t startAddress) const {
  return encodeAddresses(*this, startAddress) | encodeSwizzle(swizzleBytes);
}

uint64_t MatrixDescriptor::encodeTcgen05(int64_t startAddress) const {
  constexpr uint64_t version = uint64_t(1) << 46;
  return encodeAddresses(*this, startAddress) | version |
         encodeSwizzle(swizzleBytes);
}

/// Checks what does not depend on the major.
static Error verifyBlock(const Layout &block, int elementBits,
                         int swizzleBytes) {
  if (!isValidSwizzleWidth(swizzleBytes))
    return createStringError("a swizzle is 0, 32, 64 or 128 bytes wide");
  if (!is_contained({4, 8, 16, 32}, elementBits))
    return createStringError("elements must have 4, 8, 16 or 32 bits");
  if (block.getRank() != 2)
    return makeLayoutError("it has rank {0}, but needs the two modes (MN, K)",
                           block.getRank());
  int64_t mn = block.getMode(0).size(), k = block.getMode(1).size();
  if (!isValidWgmmaN(mn))
    return makeLayoutError("its MN extent is {0}, but must be a multiple of "
                           "{1} and at most {2}",
                           mn, wgmmaNStep, wgmmaMaxN);
  if (k != mmaDepthBits / elementBits)
    return makeLayoutError("its K extent is {0}, but one instruction reads {1}",
                           k, mmaDepthBits / elementBits);
  for (Leaf leaf : block.getLeaves())
    if (leaf.extent > 1 && leaf.stride < 0)
      return makeLayoutError("the stride {0} is negative", leaf.stride);
  int64_t reach = (MatrixDescriptor::byteMask + 1) * 8 / elementBits;
  if (block.cosize() > reach)
    return makeLayoutError(
        "it spans {0} elements, but a descriptor reaches {1}", block.cosize(),
        reach);
  return Error::success();
}

/// Reads the two strides off the first element of the second atom.
static Expected<MatrixDescriptor>
fitDescriptor(const Layout &block, int elementBits, int swizzleBytes) {
  Layout mn = block.getMode(0), k = block.getMode(1);
  if (mn(1) != 1 && k(1) != 1)
    return makeLayoutError("it steps by {0} along MN and by {1} along K, but "
                           "one of the two must be contiguous",
                           mn(1), k(1));
  Major major = k(1) == 1 ? Major::K : Major::MN;
  Layout atom = getSharedAtom(major, swizzleBytes, elementBits);
  auto getAtomStride = [&](size_t mode) -> int64_t {
    int64_t extent = atom.getMode(mode).size();
    if (extent >= block.getMode(mode).size())
      return 0;
    return block.getMode(mode)(extent) * elementBits / 8;
  };

  MatrixDescriptor descriptor = {major, getAtomStride(1), getAtomStride(0),
                                 swizzleBytes};
  if (leadsAlongMN(descriptor))
    std::swap(descriptor.leadingBytes, descriptor.strideBytes);
  // Here the field is unused, and the ISA assumes that it holds 1.
  if (major == Major::K && swizzleBytes != 0)
    descriptor.leadingBytes = sharedChunkBytes;
  return descriptor;
}

static Error verifyFit(const MatrixDescriptor &descriptor, const Layout &block,
                       int elementBits) {
  // Both sides are sums over the two modes, so the edges decide the rest.
  for (auto [position, mode] : enumerate(block.getModes())) {
    for (int64_t index = 0, size = mode.size(); index < size; ++index) {
      int64_t mn = position == 0 ? index : 0, k = index - mn;
      int64_t read =
          descriptor.getByteOffset(mn, k, elementBits) * 8 / elementBits +
          k % std::max(8 / elementBits, 1);
      if (read != mode(index))
        return makeLayoutError(
            "element ({0},{1}) is at offset {2}, but the hardware would read "
            "offset {3}; repeat the {4}-major atom {5} at regular strides",
            mn, k, mode(index), read, stringifyMajor(descriptor.major),
            getSharedAtom(descriptor.major, descriptor.swizzleBytes,
                          elementBits));
    }
  }
  for (int64_t bytes : {descriptor.leadingBytes, descriptor.strideBytes})
    if (bytes % sharedChunkBytes != 0)
      return makeLayoutError(
          "its atoms are {0} bytes apart, which is not a multiple of {1}",
          bytes, sharedChunkBytes);
  return Error::success();
}

Expected<MatrixDescriptor> truchet::deriveDescriptor(const Layout &block,
                                                     int elementBits,
                                                     int swizzleBytes) {
  auto explain = [&](Error reason) {
    std::string swizzle =
        swizzleBytes == 0 ? "no swizzle"
                          : formatv("a {0}-byte swizzle", swizzleBytes).str();
    return makeLayoutError(
        "an MMA cannot read the block {0} of {1}-bit elements with {2}: {3}",
        block, elementBits, swizzle, toString(std::move(reason)));
  };
  if (Error error = verifyBlock(block, elementBits, swizzleBytes))
    return explain(std::move(error));
  Expected<MatrixDescriptor> descriptor =
      fitDescriptor(block, elementBits, swizzleBytes);
  if (!descriptor)
    return explain(descriptor.takeError());
  if (Error error = verifyFit(*descriptor, block, elementBits))
    return explain(std::move(error));
  return descriptor;
}
