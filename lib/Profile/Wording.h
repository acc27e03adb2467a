//===- Wording.h - What the forms of a profile say alike --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_PROFILE_WORDING_H
#define TRUCHET_LIB_PROFILE_WORDING_H

#include "truchet/Profile/Profile.h"

#include "llvm/ADT/StringMap.h"

namespace truchet::profile {

/// Names and paths need not be UTF-8, which JSON and SVG have to be.
std::string toUTF8(llvm::StringRef bytes);

/// A time to three digits, since neither source resolves more.
std::string formatMicroseconds(double microseconds);
std::string formatShare(double share);

/// Such as "scale: 183 us predicted on the H100 (170 to 201 us)".
std::string getHeadline(const LaunchProfile &launch, const Profile &profile);

/// Such as "waits for 'ring'", or "mma".
std::string describe(const emulator::Track::Slice &slice);

/// Spells the places of one launch as briefly as tells them apart.
class Places {
public:
  explicit Places(const LaunchProfile &launch);

  /// FILE:LINE, without the file's folders unless two files need them.
  std::string spell(const emulator::Location &place) const;
  /// Such as "line 17" if `place` is in the file of `context`.
  std::string spell(const emulator::Location &place,
                    const emulator::Location &context) const;

private:
  void add(const emulator::Location &place);

  /// The path of each file name, which is empty if there are several.
  llvm::StringMap<std::string> paths;
};

/// Such as "math waits 31% at line 24 for 'ring', which load fills at line 17".
std::string describe(const emulator::Stall &wait,
                     const emulator::LineProfile &line,
                     const emulator::RoleProfile &role, const Places &places);

double sumWaits(const emulator::LineProfile &line);

} // namespace truchet::profile

#endif // TRUCHET_LIB_PROFILE_WORDING_H
