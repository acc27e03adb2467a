//===- Cache.h - Compiled bundles on disk -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMPILER_CACHE_H
#define TRUCHET_COMPILER_CACHE_H

#include "truchet/Compiler/Program.h"
#include "truchet/Compiler/Ptxas.h"

namespace truchet {

/// A folder of bundles that any number of processes may share. Nothing that
/// goes wrong with it is an error: an entry is whole and right, or a miss.
class Cache {
public:
  /// An empty `folder` keeps nothing.
  Cache(std::string folder, uint64_t maxBytes)
      : folder(std::move(folder)), maxBytes(maxBytes) {}

  /// As TRUCHET_CACHE_DIR and TRUCHET_CACHE_MIB say: by default 1 GiB in
  /// ~/.cache/truchet.
  static Cache fromEnvironment();

  /// A hash of `parts` and of the identity of this build of Truchet.
  static std::string makeKey(llvm::ArrayRef<llvm::StringRef> parts);

  std::optional<bundle::Bundle> load(llvm::StringRef key) const;
  /// Also removes the least recently used entries beyond the size bound.
  void store(llvm::StringRef key, const bundle::Bundle &bundle) const;

private:
  std::string getPath(llvm::StringRef key) const;

  std::string folder;
  uint64_t maxBytes;
};

/// Compiles through the cache. With a toolkit whose ptxas can run, the bundle
/// also has a cubin; without one, a GPU's driver will compile the PTX.
llvm::Expected<bundle::Bundle> compileCached(const Program &program,
                                             const CompileOptions &options,
                                             const Toolkit *toolkit,
                                             const Cache &cache);

} // namespace truchet

#endif // TRUCHET_COMPILER_CACHE_H
