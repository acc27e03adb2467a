//===- OlderSystems.cpp - What glibc 2.34 and GCC 11 lack -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Debian 12's libraries have two functions that we use and that RHEL 9's lack.
// The archives of LLVM and libstdc++ call them too, so no compiler flag avoids
// them. The linker sends the calls here, and one wheel loads on both systems.
//
//===----------------------------------------------------------------------===//

#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <pthread.h>
#include <unistd.h>

// NOLINTBEGIN: the linker chooses the names.

/// New in glibc 2.36, which also ends the process if the kernel refuses.
extern "C" uint32_t __wrap_arc4random() {
  uint32_t value = 0;
  if (getentropy(&value, sizeof(value)))
    std::abort();
  return value;
}

/// std::condition_variable::wait, to which GCC 12 gave a new symbol version.
extern "C" void
__wrap__ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE(
    std::condition_variable *self, std::unique_lock<std::mutex> &lock) {
  pthread_cond_wait(self->native_handle(), lock.mutex()->native_handle());
}

// NOLINTEND
