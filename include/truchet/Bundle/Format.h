//===- Format.h - Bundles as files ------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_BUNDLE_FORMAT_H
#define TRUCHET_BUNDLE_FORMAT_H

#include "truchet/Bundle/Bundle.h"

#include "llvm/Support/Error.h"

namespace truchet::bundle {

/// Goes up whenever an older reader would misread a file. A field that has a
/// harmless default can be added without raising it.
constexpr uint32_t formatVersion = 1;

/// Whether `bytes` start as a bundle of any version does.
bool isBundle(llvm::StringRef bytes);

std::string serialize(const Bundle &bundle);

/// Refuses a newer format, a damaged file and a bundle that does not verify.
llvm::Expected<Bundle> deserialize(llvm::StringRef bytes);

} // namespace truchet::bundle

#endif // TRUCHET_BUNDLE_FORMAT_H
