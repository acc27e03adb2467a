//===- Settings.cpp - What a command's processes are told -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/StandIn/Settings.h"

#include "llvm/ADT/StringExtras.h"

using namespace truchet;
using namespace truchet::stand_in;

static constexpr llvm::StringLiteral prefix = "TRUCHET_STAND_IN";

/// Calls `visit(suffix, field)` for each field that has a variable.
static void visitFields(auto &settings, auto visit) {
  visit("", settings.folder);
  visit("_HOOKS", settings.hooks);
  visit("_EVERY_CONFIG", settings.runsEveryConfig);
  visit("_GPU", settings.gpu);
  visit("_SITE_PACKAGES", settings.sitePackages);
  visit("_TIMELINES", settings.logsTimelines);
  visit("_ARCH", settings.options.arch);
  visit("_SMS", settings.options.sms);
  visit("_CHECK", settings.options.check);
  visit("_STRICT", settings.options.strict);
  visit("_SEED", settings.options.seed);
  visit("_RESIDENT", settings.options.residentCtas);
  visit("_ORDER", settings.options.order);
}

using OptionalOrder = std::optional<emulator::Order>;

// False, zero and absent are all empty.
static std::string encode(const std::string &text) { return text; }
static std::string encode(uint64_t number) {
  return number ? std::to_string(number) : "";
}
static std::string encode(OptionalOrder order) {
  return order ? std::to_string(unsigned(*order)) : "";
}

static void decode(llvm::StringRef text, std::string &field) { field = text; }
static void decode(llvm::StringRef text, std::integral auto &field) {
  if (uint64_t number = 0; llvm::to_integer(text, number))
    field = number;
}
static void decode(llvm::StringRef text, OptionalOrder &field) {
  if (unsigned number = 0; llvm::to_integer(text, number))
    field = emulator::Order(number);
}

std::optional<Settings> Settings::fromEnvironment() {
  Settings settings;
  visitFields(settings, [](llvm::StringRef suffix, auto &field) {
    if (const char *text = std::getenv((prefix + suffix).str().c_str()))
      decode(text, field);
  });
  if (settings.folder.empty())
    return std::nullopt;
  return settings;
}

std::map<std::string, std::string> Settings::toEnvironment() const {
  std::map<std::string, std::string> variables;
  visitFields(*this, [&](llvm::StringRef suffix, const auto &field) {
    variables[(prefix + suffix).str()] = encode(field);
  });
  return variables;
}
