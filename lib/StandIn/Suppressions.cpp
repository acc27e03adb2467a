//===- Suppressions.cpp - Silences known findings -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/StandIn/Suppressions.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::stand_in;
using emulator::FindingKind;

static auto getKinds() {
  return enum_seq_inclusive(FindingKind::Malformed, FindingKind::Convention,
                            force_iteration_on_noniterable_enum);
}

std::optional<FindingKind> stand_in::parseKind(StringRef name) {
  for (FindingKind kind : getKinds())
    if (getName(kind) == name)
      return kind;
  return std::nullopt;
}

bool stand_in::leavesUnjudged(FindingKind kind) {
  return kind == FindingKind::Malformed || kind == FindingKind::NotModelled ||
         kind == FindingKind::Limit;
}

static std::string listKinds() {
  SmallVector<StringRef> names;
  for (FindingKind kind : getKinds())
    if (!leavesUnjudged(kind))
      names.push_back(getName(kind));
  return join(names, ", ");
}

static std::string escape(StringRef text) {
  std::string escaped;
  raw_string_ostream(escaped).write_escaped(text, /*UseHexEscapes=*/true);
  return escaped;
}

/// A comment starts at a # that starts a word.
static StringRef dropComment(StringRef line) {
  for (auto [index, c] : enumerate(line))
    if (c == '#' && (!index || isSpace(line[index - 1])))
      return line.take_front(index);
  return line;
}

Expected<Suppressions> Suppressions::parse(StringRef text, StringRef fileName) {
  constexpr StringLiteral byteOrderMark = "\xEF\xBB\xBF";
  Suppressions suppressions;
  unsigned number = 0;
  for (StringRef line : split(text, '\n')) {
    ++number;
    // Files may have been joined, so any line may have one.
    line.consume_front(byteOrderMark);
    auto refuse = [&](StringRef at, const Twine &message) {
      return createStringError(formatv("{0}:{1}:{2}: error: {3}", fileName,
                                       number, at.data() - line.data() + 1,
                                       message.str()));
    };
    StringRef rule = dropComment(line).trim();
    if (rule.empty())
      continue;
    StringRef word = rule.take_until(isSpace);
    StringRef place = rule.drop_front(word.size()).ltrim();
    std::optional<FindingKind> kind = parseKind(word);
    if (!kind)
      return refuse(word, "there is no kind of finding '" + escape(word) +
                              "'; there are " + listKinds());
    if (leavesUnjudged(*kind))
      return refuse(word, "'" + word +
                              "' cannot be suppressed, since what is not "
                              "judged never passes");
    if (place.empty() || place.starts_with(":"))
      return refuse(place, "expected a place after the kind, as in `" + word +
                               " kernel.py:12`");

    auto [path, digits] = place.rsplit(':');
    unsigned wanted = 0;
    if (place.contains(':') && (!to_integer(digits, wanted, 10) || !wanted))
      return refuse(place.drop_front(path.size() + 1),
                    "expected a line number, not '" + escape(digits) + "'");
    if (unsigned other = 0; to_integer(path.rsplit(':').second, other, 10))
      return refuse(digits, "a place is FILE or FILE:LINE, without a column");
    suppressions.rules.push_back(
        {*kind, sys::path::remove_leading_dotslash(path).str(), wanted});
  }
  return suppressions;
}

bool Suppressions::Rule::matches(const emulator::Location &location) const {
  StringRef rest = location.file;
  return (!line || line == location.line) && rest.consume_back(file) &&
         (rest.empty() || rest.ends_with("/"));
}

bool Suppressions::matches(const emulator::Finding &finding) const {
  return any_of(rules, [&](const Rule &rule) {
    return rule.kind == finding.kind &&
           (rule.matches(finding.primary.location) ||
            any_of(finding.notes, [&](const emulator::Remark &note) {
              return rule.matches(note.location);
            }));
  });
}
