//===- Results.cpp - What an emulated run found ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Report.h"

#include "llvm/Support/raw_ostream.h"

using namespace truchet;
using namespace truchet::emulator;
namespace json = llvm::json;

llvm::StringRef emulator::getName(FindingKind kind) {
  static constexpr const char *names[] = {
      "malformed",     "not-modelled",   "limit",           "race",
      "proxy-fence",   "async-register", "mbarrier",        "named-barrier",
      "hang",          "lifetime",       "out-of-bounds",   "misaligned",
      "uninitialized", "divergence",     "invalid-operand", "trap",
      "convention"};
  static_assert(std::size(names) == size_t(FindingKind::Convention) + 1);
  return names[unsigned(kind)];
}

static llvm::StringRef getName(Severity severity) {
  return severity == Severity::Error ? "error" : "warning";
}

/// Names come from the PTX, and must not steer a terminal.
static void printPlainly(llvm::raw_ostream &os, llvm::StringRef text) {
  for (char c : text)
    os << (uint8_t(c) < ' ' || c == 0x7F ? '?' : c);
}

static void printRemark(llvm::raw_ostream &os, const Remark &remark,
                        llvm::StringRef label) {
  const Location &location = remark.location;
  std::string line;
  llvm::raw_string_ostream text(line);
  text << location.file << ':' << location.line << ':'
       << std::max(location.column, 1u) << ": " << label << ": "
       << remark.message;
  if (const std::optional<Threads> &threads = remark.threads) {
    text << " [";
    if (!threads->role.empty())
      text << "role '" << threads->role << "', ";
    text << "CTA (" << threads->cta[0] << ',' << threads->cta[1] << ','
         << threads->cta[2] << "), warp " << threads->warp
         << (llvm::has_single_bit(threads->lanes) ? ", lane " : ", lanes ")
         << formatRanges(threads->lanes) << ']';
  }
  printPlainly(os, line);
  os << '\n';
}

void Finding::print(llvm::raw_ostream &os) const {
  printRemark(os, primary, ::getName(severity));
  for (const Remark &note : notes)
    printRemark(os, note, "note");
  if (!cure.empty())
    printRemark(os, {primary.location, "likely cure: " + cure}, "note");
}

char FindingError::ID;

void FindingError::log(llvm::raw_ostream &os) const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  finding.print(stream);
  os << llvm::StringRef(text).rtrim();
}

static std::string toText(llvm::StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

static json::Object toObject(const Remark &remark) {
  json::Object object{{"file", toText(remark.location.file)},
                      {"line", remark.location.line},
                      {"column", remark.location.column},
                      {"ptx_line", remark.location.ptxLine},
                      {"message", toText(remark.message)}};
  if (const std::optional<Threads> &threads = remark.threads) {
    json::Array lanes;
    for (unsigned lane : LanesOf{threads->lanes})
      lanes.push_back(lane);
    object["cta"] = json::Array(threads->cta);
    object["warp"] = threads->warp;
    object["lanes"] = std::move(lanes);
    if (!threads->role.empty())
      object["role"] = toText(threads->role);
  }
  return object;
}

json::Value Finding::toJSON() const {
  json::Object result = toObject(primary);
  json::Array noteArray;
  for (const Remark &note : notes)
    noteArray.push_back(toObject(note));
  result["severity"] = ::getName(severity);
  result["kind"] = emulator::getName(kind);
  result["object"] = toText(object);
  result["cure"] = toText(cure);
  result["notes"] = std::move(noteArray);
  return result;
}

Outcome Results::getOutcome() const {
  Outcome outcome = Outcome::Clean;
  for (const Finding &finding : findings) {
    if (finding.kind == FindingKind::Malformed)
      return Outcome::Malformed;
    if (finding.kind != FindingKind::NotModelled &&
        finding.kind != FindingKind::Limit) {
      if (finding.severity == Severity::Error)
        outcome = Outcome::Faulty;
    } else if (outcome == Outcome::Clean) {
      outcome = Outcome::NotModelled;
    }
  }
  return outcome;
}

void Results::print(llvm::raw_ostream &os) const {
  for (const Finding &finding : findings)
    finding.print(os);
}

json::Value Results::toJSON() const {
  static constexpr const char *outcomes[] = {"clean", "faulty", "malformed",
                                             "not-modelled"};
  json::Array array;
  for (const Finding &finding : findings)
    array.push_back(finding.toJSON());
  return json::Object{{"outcome", outcomes[unsigned(getOutcome())]},
                      {"findings", std::move(array)}};
}
