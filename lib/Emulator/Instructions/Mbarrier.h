//===- Mbarrier.h - Barriers in shared memory -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_MBARRIER_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_MBARRIER_H

#include "Machine/Addressing.h"

namespace truchet::emulator {

/// The initialized barrier at a place or an address. If there is none, these
/// stop the cluster and return null.
Mbarrier *findMbarrier(const Site &site, Place place);
Mbarrier *findMbarrier(Warp &warp, const Site &site, const Address &address,
                       bool mayBeRemote);

/// Notes that `work` will deliver bytes to the barrier's current phase. Returns
/// whether the cluster goes on.
bool deliver(Warp &warp, const Site &site, Mbarrier &barrier, uint32_t bytes,
             std::function<void()> work);
/// Likewise, for work whose end is one arrival.
bool arriveAfter(Warp &warp, const Site &site, Mbarrier &barrier, Signal signal,
                 std::function<void()> work);

/// Stops the cluster unless the mask names some of its CTAs.
bool checkMulticast(const Site &site, uint16_t ranks);

/// What orders an mbarrier's initialization before a warp's use of it.
llvm::StringRef getInitCure(const Warp &user, const Cta &owner);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_MBARRIER_H
