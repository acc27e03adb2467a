//===- Warp.h - The size of a warp ------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_WARP_H
#define TRUCHET_LAYOUT_WARP_H

namespace truchet {

/// The same on every target. Layouts care because the threads of one warp can
/// trade registers without going through memory.
inline constexpr int threadsPerWarp = 32;

} // namespace truchet

#endif // TRUCHET_LAYOUT_WARP_H
