//===- Ptxas.h - NVIDIA's ptxas and nvdisasm --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMPILER_PTXAS_H
#define TRUCHET_COMPILER_PTXAS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <functional>
#include <string>
#include <vector>

namespace truchet {

namespace emulator {
struct Disassembly;
} // namespace emulator

/// What ptxas makes of a module, and says about it.
struct Assembly {
  struct Entry {
    std::string name;
    unsigned registers = 0;
    unsigned stackBytes = 0;
    unsigned spillStoreBytes = 0;
    unsigned spillLoadBytes = 0;
    unsigned staticSharedBytes = 0;
    /// The FILE:LINE:COL of its first `.loc`, or else its own in the PTX.
    std::string location;
  };
  /// A warning, or a C75xx note of lost speed, which ptxas gives with status 0.
  struct Note {
    /// Such as "C7510", or empty.
    std::string code;
    std::string message;
    /// The FILE:LINE:COL that `.loc` gives, or else one in the PTX.
    std::string location;
  };

  /// Reads the output of `ptxas -v` for the PTX text called `name`.
  static Assembly parseLog(llvm::StringRef log, llvm::StringRef ptx,
                           llvm::StringRef name);

  std::string cubin;
  std::vector<Entry> entries;
  std::vector<Note> notes;
};

/// ptxas refused the PTX, as opposed to failing to run. The message has the
/// FILE:LINE:COL: error: form.
class RefusedPtx : public llvm::ErrorInfo<RefusedPtx, llvm::StringError> {
public:
  static char ID; // NOLINT(readability-identifier-naming)

  explicit RefusedPtx(const llvm::Twine &message)
      : ErrorInfo(message, llvm::inconvertibleErrorCode()) {}
};

/// Finds and runs NVIDIA's tools. Each is looked for in TRUCHET_PTXAS or
/// TRUCHET_NVDISASM (empty for none), on PATH, in NVIDIA's wheels, and last in
/// CUDA_HOME and /usr/local/cuda. The first that knows the target is used.
class Toolkit {
public:
  /// `sitePackages` are the folders where wheels may be installed. While a tool
  /// runs, `shouldStop` is asked many times a second whether to end it.
  explicit Toolkit(std::vector<std::string> sitePackages = {},
                   std::function<bool()> shouldStop = {})
      : sitePackages(std::move(sitePackages)),
        shouldStop(std::move(shouldStop)) {}

  bool hasPtxas() const { return !findAll("ptxas").empty(); }
  /// Text that changes whenever the ptxas for `arch` or its flags do; empty if
  /// there is none.
  std::string identifyPtxas(llvm::StringRef arch) const;

  /// `name` stands for the PTX in messages.
  llvm::Expected<Assembly> assemble(llvm::StringRef ptx, llvm::StringRef arch,
                                    llvm::StringRef name) const;
  llvm::Expected<std::string> disassemble(llvm::StringRef cubin) const;
  /// One entry's SASS as the timing model reads it, with the encoding and the
  /// line of each instruction.
  llvm::Expected<emulator::Disassembly>
  disassembleEntry(llvm::StringRef ptx, llvm::StringRef entry,
                   llvm::StringRef arch) const;

private:
  struct Ptxas {
    std::string path;
    /// What it says to `--version`.
    std::string version;
  };

  std::vector<std::string> findAll(llvm::StringRef tool) const;
  llvm::Expected<Ptxas> findPtxas(llvm::StringRef arch) const;
  llvm::Expected<Assembly>
  assemble(llvm::StringRef ptx, llvm::StringRef arch, llvm::StringRef name,
           llvm::ArrayRef<llvm::StringRef> flags) const;
  llvm::Expected<std::string>
  disassemble(llvm::StringRef cubin,
              llvm::ArrayRef<llvm::StringRef> flags) const;

  std::vector<std::string> sitePackages;
  std::function<bool()> shouldStop;
};

} // namespace truchet

#endif // TRUCHET_COMPILER_PTXAS_H
