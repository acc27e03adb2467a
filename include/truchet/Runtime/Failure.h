//===- Failure.h - Why a call did not run -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_RUNTIME_FAILURE_H
#define TRUCHET_RUNTIME_FAILURE_H

#include "llvm/Support/Error.h"

namespace truchet::runtime {

/// The runtime's errors. The kind picks an exception, an exit status or a C
/// error code.
class Failure : public llvm::ErrorInfo<Failure> {
public:
  enum class Kind : uint8_t {
    /// An argument has the wrong type.
    Type,
    /// An argument has the wrong shape, stride, alignment or value.
    Value,
    /// The code is for another architecture.
    Architecture,
    /// There is no driver, or it refused a call.
    Driver,
    /// The emulator's outcomes. The message is the text of its findings.
    Finding,
    MalformedPtx,
    NotModelled
  };

  static char ID; // NOLINT(readability-identifier-naming)

  Failure(Kind kind, std::string text, std::string location = {})
      : kind(kind), text(std::move(text)), location(std::move(location)) {}

  Kind getKind() const { return kind; }
  /// Whether the message already has the FILE:LINE:COL: error: form.
  bool isLocated() const { return !location.empty() || kind >= Kind::Finding; }

  void log(llvm::raw_ostream &os) const override;
  std::error_code convertToErrorCode() const override;

private:
  Kind kind;
  std::string text;
  std::string location;
};

llvm::Error fail(Failure::Kind kind, const llvm::Twine &message);

} // namespace truchet::runtime

#endif // TRUCHET_RUNTIME_FAILURE_H
