//===- TensorMap.h - Encodes TMA tensor maps --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_RUNTIME_TENSORMAP_H
#define TRUCHET_RUNTIME_TENSORMAP_H

#include "truchet/Bundle/Bundle.h"
#include "truchet/Runtime/Device.h"

namespace truchet::runtime {

/// A tiled tensor map with every value known. Dimension 0 is contiguous.
struct TensorMapShape {
  static constexpr unsigned maxRank = 5;

  DataType type = DataType::F32;
  unsigned rank = 0;
  int64_t extents[maxRank] = {};
  /// In elements. That of dimension 0 is not read.
  int64_t strides[maxRank] = {};
  unsigned box[maxRank] = {};
  unsigned swizzleBytes = 0;
  bool hasGaps = false;

  bool isEmpty() const {
    return llvm::is_contained(llvm::ArrayRef(extents, rank), 0);
  }
};

/// The driver has no empty maps, so one stands on this many zeroed bytes of its
/// own: loads give zeros, and stores reach nothing of the caller's.
constexpr size_t emptyTensorMapBytes = 64;

/// Encodes a map over the argument `name` at `address`, which for an empty
/// shape is that of the stand-in.
llvm::Error encodeTensorMap(Device &device, const TensorMapShape &shape,
                            CUdeviceptr address, llvm::StringRef name,
                            CUtensorMap &map);

} // namespace truchet::runtime

#endif // TRUCHET_RUNTIME_TENSORMAP_H
