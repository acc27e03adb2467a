//===- Profile.h - What the author sees of a profile ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_PROFILE_PROFILE_H
#define TRUCHET_PROFILE_PROFILE_H

#include "truchet/Emulator/Profile.h"

namespace truchet::profile {

using emulator::LaunchProfile;

/// What a profile's figures rest on.
enum class Source : uint8_t { Predicted, Measured };

/// "predicted" or "measured".
inline llvm::StringRef getName(Source source) {
  return source == Source::Predicted ? "predicted" : "measured";
}

/// Some launches on one GPU, in order.
struct Profile {
  /// As `--gpu` names it for a prediction, and as its driver does otherwise.
  std::string gpu;
  Source source = Source::Predicted;
  std::vector<LaunchProfile> launches;

  void print(llvm::raw_ostream &os) const;
  std::string getText() const;
  std::string toJSON() const;
  /// The timelines, in the JSON that Perfetto and Chrome's tracing read.
  std::string toTrace() const;
  /// The timelines, as a picture.
  std::string toSvg() const;
};

/// One of the `launches` of `Profile::toJSON`.
llvm::json::Object encode(const LaunchProfile &launch, Source source);

/// A launch's events for a `TraceWriter`, from time 0.
llvm::json::Array getTraceEvents(const LaunchProfile &launch, Source source);

/// Writes a trace in which each launch is a process, and starts when the one
/// before it has ended.
class TraceWriter {
public:
  explicit TraceWriter(llvm::raw_ostream &os);
  TraceWriter(const TraceWriter &) = delete;
  ~TraceWriter();

  void addLaunch(llvm::json::Array events, double microseconds);

private:
  llvm::json::OStream json;
  unsigned launches = 0;
  double elapsed = 0;
};

} // namespace truchet::profile

#endif // TRUCHET_PROFILE_PROFILE_H
