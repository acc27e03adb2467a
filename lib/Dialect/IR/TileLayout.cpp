//===- TileLayout.cpp - The layout in a tile's type -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/TileLayout.h"

using namespace mlir;
using namespace truchet;

FailureOr<TileLayout>
truchet::verifyTileLayout(function_ref<InFlightDiagnostic()> emitError,
                          Type tileType) {
  auto type = dyn_cast<RankedTensorType>(tileType);
  if (!type || !type.hasStaticShape() ||
      llvm::is_contained(type.getShape(), 0) ||
      !isa_and_nonnull<LayoutAttr>(type.getEncoding()))
    return emitError() << tileType << " is not a tile with a #truchet.layout";
  llvm::Expected<TileLayout> layout = TileLayout::get(
      type.getShape(), cast<LayoutAttr>(type.getEncoding()).getValue());
  if (!layout)
    return emitError() << llvm::toString(layout.takeError());
  return *layout;
}

TileLayout truchet::getTileLayout(Type tileType) {
  auto type = cast<RankedTensorType>(tileType);
  return llvm::cantFail(TileLayout::get(
      type.getShape(), cast<LayoutAttr>(type.getEncoding()).getValue()));
}
