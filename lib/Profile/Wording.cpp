//===- Wording.cpp - What the forms of a profile say alike ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Wording.h"
#include "truchet/Emulator/Awaited.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::emulator;
using namespace truchet::profile;

std::string profile::toUTF8(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

std::string profile::formatMicroseconds(double microseconds) {
  return formatv(microseconds < 10    ? "{0:F2}"
                 : microseconds < 100 ? "{0:F1}"
                                      : "{0:F0}",
                 microseconds);
}

std::string profile::formatShare(double share) {
  return formatv("{0:F0}%", 100 * share);
}

std::string profile::getHeadline(const LaunchProfile &launch,
                                 const Profile &profile) {
  if (launch.refusal)
    return launch.name + ": refused: " + *launch.refusal;
  return formatv(
      "{0}: {1} us {2} {3} ({4} to {5} us)", launch.name,
      formatMicroseconds(launch.microseconds), getName(profile.source),
      profile.source == Source::Predicted
          ? "for the " + StringRef(profile.gpu).upper()
          : "on " + profile.gpu,
      formatMicroseconds(launch.low), formatMicroseconds(launch.high));
}

std::string profile::describe(const Track::Slice &slice) {
  return slice.isWaiting ? "waits for " + describeAwaited(slice.name)
                         : slice.name;
}

Places::Places(const LaunchProfile &launch) {
  for (const RoleProfile &role : launch.roles) {
    for (const LineProfile &line : role.lines) {
      add(line.location);
      for (const Stall &wait : line.stalls)
        add(wait.providedAt);
    }
  }
}

void Places::add(const Location &place) {
  auto [entry, isNew] =
      paths.try_emplace(sys::path::filename(place.file), place.file);
  if (!isNew && entry->second != place.file)
    entry->second.clear();
}

std::string Places::spell(const Location &place) const {
  if (place.file.empty())
    return "(no line)";
  StringRef name = sys::path::filename(place.file);
  bool isUnique = paths.lookup(name) == place.file;
  return formatv("{0}:{1}", isUnique ? name : place.file, place.line);
}

std::string Places::spell(const Location &place,
                          const Location &context) const {
  return !place.file.empty() && place.file == context.file
             ? "line " + std::to_string(place.line)
             : spell(place);
}

/// The place of the role's costliest line, whose file its sentences take as
/// known.
static const Location &getHome(const RoleProfile &role) {
  return max_element(role.lines,
                     [](const LineProfile &a, const LineProfile &b) {
                       return a.workingCycles + sumWaits(a) <
                              b.workingCycles + sumWaits(b);
                     })
      ->location;
}

std::string profile::describe(const Stall &wait, const LineProfile &line,
                              const RoleProfile &role, const Places &places) {
  const Location &home = getHome(role);
  std::string sentence =
      formatv("{0} waits {1} at {2} for {3}", role.name,
              formatShare(wait.cycles / role.cycles),
              places.spell(line.location, home), describeAwaited(wait.awaited));
  if (wait.provider.empty() || wait.providedAt.file.empty())
    return sentence;
  if (wait.awaited == awaitedTurn)
    return formatv("{0}, which the replica before it passes at {1}", sentence,
                   places.spell(wait.providedAt, home));
  bool isRelease = StringRef(wait.awaited).ends_with(".empty");
  bool isOwn = wait.provider == role.name && wait.action != "reaches";
  return formatv("{0}, which {1} {2} at {3}", sentence,
                 isOwn ? "it" : wait.provider,
                 isRelease ? "releases" : wait.action,
                 places.spell(wait.providedAt, home));
}

double profile::sumWaits(const LineProfile &line) {
  double cycles = 0;
  for (const Stall &wait : line.stalls)
    cycles += wait.cycles;
  return cycles;
}
