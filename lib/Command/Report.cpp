//===- Report.cpp - What a kernel costs -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Command/Report.h"

#include "truchet/Compiler/Spills.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::command;
using emulator::LaunchCounts;
using emulator::LineCounts;
using emulator::RoleCounts;

namespace {

/// A part of an SM that all roles share.
struct Unit {
  StringLiteral key;
  StringLiteral title;
  double RoleCounts::*cycles;
};

/// Prints rows in columns: the first aligned left, the others right.
class Table {
public:
  void addRow(std::vector<std::string> cells) {
    widths.resize(std::max(widths.size(), cells.size()));
    for (auto [width, cell] : zip(widths, cells))
      width = std::max(width, cell.size());
    rows.push_back(std::move(cells));
  }

  /// The first row is the heading, which alone is not worth printing.
  void print(raw_ostream &os, StringRef title) const {
    if (rows.size() < 2)
      return;
    os << "\n" << title << "\n";
    for (const std::vector<std::string> &row : rows) {
      for (auto [index, cell] : enumerate(row))
        os << "  "
           << (index ? right_justify : left_justify)(cell, widths[index]);
      os << "\n";
    }
  }

private:
  std::vector<std::vector<std::string>> rows;
  std::vector<size_t> widths;
};

} // namespace

static constexpr Unit units[] = {
    {"tensor", "tensor cores", &RoleCounts::tensorCycles},
    {"special_function", "special functions",
     &RoleCounts::specialFunctionCycles},
    {"issue", "issue slots", &RoleCounts::issueCycles},
    {"shared", "shared memory", &RoleCounts::sharedCycles}};

static constexpr unsigned sectorBytes = 32;

static double sumCycles(const LaunchCounts &launch, const Unit &unit) {
  double total = 0;
  for (const RoleCounts &role : launch.roles)
    total += role.*unit.cycles;
  return total;
}

static const Unit &findBound(const LaunchCounts &launch) {
  return *max_element(units, [&](const Unit &left, const Unit &right) {
    return sumCycles(launch, left) < sumCycles(launch, right);
  });
}

static uint64_t countConflicts(const LineCounts &line) {
  return line.sharedWavefronts - line.idealSharedWavefronts;
}

static double getSectorUse(const LineCounts &line) {
  return double(line.globalBytes) / double(line.globalSectors * sectorBytes);
}

static double getCacheLinesPerRequest(const LineCounts &line) {
  return double(line.globalCacheLines) / double(line.globalRequests);
}

static std::string spell(const emulator::Location &location) {
  return formatv("{0}:{1}", location.file, location.line);
}

static const bundle::LaunchStep *findStep(const bundle::Bundle &bundle,
                                          StringRef entry) {
  for (const auto &step : bundle.steps)
    if (const auto *launch = std::get_if<bundle::LaunchStep>(&step))
      if (launch->entry == entry)
        return launch;
  return nullptr;
}

/// The compiler's remarks, and ptxas's even where the bundle has no cubin.
static std::vector<bundle::Remark> getRemarks(const Report &report) {
  std::vector<bundle::Remark> remarks = report.bundle.remarks;
  if (report.assembly)
    remarkOnSpills(*report.assembly, report.bundle, remarks);
  return remarks;
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

static void printAssembly(raw_ostream &os, const Assembly &assembly,
                          const bundle::Bundle &bundle) {
  Table table;
  table.addRow({"entry", "threads", "registers", "spill stores", "spill loads",
                "stack", "shared"});
  for (const Assembly::Entry &entry : assembly.entries) {
    const bundle::LaunchStep *step = findStep(bundle, entry.name);
    unsigned shared = entry.staticSharedBytes + (step ? step->sharedBytes : 0);
    table.addRow({entry.name, step ? utostr(step->threads) : "-",
                  utostr(entry.registers), utostr(entry.spillStoreBytes) + " B",
                  utostr(entry.spillLoadBytes) + " B",
                  utostr(entry.stackBytes) + " B", utostr(shared) + " B"});
  }
  table.print(os, "Resources (from ptxas)");
  os << "\nNotes from ptxas" << (assembly.notes.empty() ? ": none\n" : "\n");
  for (const Assembly::Note &note : assembly.notes)
    os << "  " << note.location << ": " << note.code
       << (note.code.empty() ? "" : ": ") << note.message << "\n";
}

static void printBuffers(raw_ostream &os, const bundle::LaunchStep &step) {
  Table table;
  table.addRow({"buffer", "offset", "bytes"});
  for (const bundle::NamedRange &buffer : step.buffers)
    table.addRow({buffer.name, utostr(buffer.begin), utostr(buffer.size)});
  table.print(os, "Shared buffers of " + step.entry);
}

static void printCounts(raw_ostream &os, const LaunchCounts &launch) {
  Table shared, global, load;
  shared.addRow(
      {"line", "requests", "wavefronts", "bank conflicts", "atomics"});
  global.addRow({"line", "requests", "bytes", "sectors", "sectors used",
                 "widest access", "cache lines a request", "atomics"});
  for (const LineCounts &line : launch.lines) {
    if (line.sharedRequests)
      shared.addRow({spell(line.location), utostr(line.sharedRequests),
                     utostr(line.sharedWavefronts),
                     utostr(countConflicts(line)), utostr(line.sharedAtomics)});
    if (line.globalSectors)
      global.addRow({spell(line.location), utostr(line.globalRequests),
                     utostr(line.globalBytes), utostr(line.globalSectors),
                     formatv("{0:P0}", getSectorUse(line)),
                     line.maxGlobalAccessBytes
                         ? utostr(line.maxGlobalAccessBytes) + " B"
                         : "bulk",
                     formatv("{0:F1}", getCacheLinesPerRequest(line)),
                     utostr(line.globalAtomics)});
  }
  std::string scope = formatv("{0}, counted on the emulator over {1} CTAs",
                              launch.entry, launch.ctas);
  shared.print(os, "Shared memory: " + scope);
  global.print(os, "Global memory: " + scope);
  if (launch.tensorColumns) {
    Table tensor;
    tensor.addRow({"role", "bytes loaded and stored"});
    for (const RoleCounts &role : launch.roles)
      tensor.addRow({role.name, utostr(role.tensorMemoryBytes)});
    tensor.print(os, "Tensor memory, " + utostr(launch.tensorColumns) +
                         " columns a CTA: " + scope);
  }

  auto addLoad = [&](StringRef name, auto getCell) {
    std::vector<std::string> row = {name.str()};
    for (const Unit &unit : units)
      row.push_back(getCell(unit));
    load.addRow(std::move(row));
  };
  auto perCta = [&](double cycles) {
    return utostr(std::llround(cycles / std::max<uint64_t>(launch.ctas, 1)));
  };
  addLoad("role", [](const Unit &unit) { return unit.title.str(); });
  for (const RoleCounts &role : launch.roles)
    addLoad(role.name,
            [&](const Unit &unit) { return perCta(role.*unit.cycles); });
  addLoad("(total)",
          [&](const Unit &unit) { return perCta(sumCycles(launch, unit)); });
  load.print(os,
             "Load: estimated cycles a CTA, with each unit at its peak rate");
  os << "  Estimate: " << launch.entry << " is bound by "
     << findBound(launch).title
     << ". Latency and DRAM bandwidth are not modelled.\n"
     << "  For a time, and for who waits for whom, use `truchet profile`.\n";
}

static void printRemarks(raw_ostream &os, ArrayRef<bundle::Remark> remarks) {
  if (!remarks.empty())
    os << "\nRemarks\n";
  for (const bundle::Remark &remark : remarks)
    os << "  " << remark.location << ": "
       << (remark.isWarning ? "warning: " : "") << remark.kind << ": "
       << remark.message << "\n";
}

/// An unrolled loop repeats an insertion, which is then listed once.
static void printInsertions(raw_ostream &os,
                            ArrayRef<bundle::Insertion> insertions) {
  MapVector<std::string, unsigned, StringMap<unsigned>> repeats;
  for (const bundle::Insertion &insertion : insertions)
    ++repeats[insertion.location + ": " + insertion.kind + ": " +
              insertion.reason];
  if (!repeats.empty())
    os << "\nWaits, fences and barriers that the compiler inserted\n";
  for (const auto &[line, count] : repeats)
    os << "  " << line << (count > 1 ? " (" + utostr(count) + " times)" : "")
       << "\n";
}

void Report::print(raw_ostream &os) const {
  os << bundle.name << " for " << bundle.arch << "\n";
  if (assembly)
    printAssembly(os, *assembly, bundle);
  else
    os << "\nThere is no ptxas, so registers and spills are not known.\n";
  for (const auto &step : bundle.steps)
    if (const auto *launch = std::get_if<bundle::LaunchStep>(&step))
      printBuffers(os, *launch);
  for (const LaunchCounts &launch : counts)
    printCounts(os, launch);
  if (counts.empty())
    os << "\nNothing was launched, so there are no counts; give arguments with "
          "--arg.\n";
  printRemarks(os, getRemarks(*this));
  printInsertions(os, bundle.insertions);
}

//===----------------------------------------------------------------------===//
// JSON
//===----------------------------------------------------------------------===//

/// Paths need not be UTF-8.
static std::string text(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

static json::Value encode(const Assembly &assembly,
                          const bundle::Bundle &bundle) {
  json::Array entries, notes;
  for (const Assembly::Entry &entry : assembly.entries) {
    const bundle::LaunchStep *step = findStep(bundle, entry.name);
    entries.push_back(
        json::Object{{"name", text(entry.name)},
                     {"threads", step ? json::Value(step->threads) : nullptr},
                     {"registers", entry.registers},
                     {"spill_store_bytes", entry.spillStoreBytes},
                     {"spill_load_bytes", entry.spillLoadBytes},
                     {"stack_bytes", entry.stackBytes},
                     {"shared_bytes", entry.staticSharedBytes +
                                          (step ? step->sharedBytes : 0)}});
  }
  for (const Assembly::Note &note : assembly.notes)
    notes.push_back(json::Object{{"code", text(note.code)},
                                 {"message", text(note.message)},
                                 {"location", text(note.location)}});
  return json::Object{{"entries", std::move(entries)},
                      {"notes", std::move(notes)}};
}

static json::Value encode(const LaunchCounts &launch) {
  json::Array lines, roles;
  for (const LineCounts &line : launch.lines)
    lines.push_back(json::Object{
        {"file", text(line.location.file)},
        {"line", line.location.line},
        {"shared_requests", line.sharedRequests},
        {"shared_wavefronts", line.sharedWavefronts},
        {"bank_conflicts", countConflicts(line)},
        {"global_requests", line.globalRequests},
        {"global_bytes", line.globalBytes},
        {"global_sectors", line.globalSectors},
        {"sector_use",
         line.globalSectors ? json::Value(getSectorUse(line)) : nullptr},
        {"global_cache_lines", line.globalCacheLines},
        {"cache_lines_per_request",
         line.globalRequests ? json::Value(getCacheLinesPerRequest(line))
                             : nullptr},
        {"shared_atomics", line.sharedAtomics},
        {"global_atomics", line.globalAtomics},
        {"max_global_access_bytes", line.maxGlobalAccessBytes},
        {"min_access_bytes", line.minAccessBytes},
        {"max_access_bytes", line.maxAccessBytes}});
  for (const RoleCounts &role : launch.roles) {
    json::Object cycles;
    for (const Unit &unit : units)
      cycles[unit.key] = role.*unit.cycles;
    roles.push_back(
        json::Object{{"name", text(role.name)},
                     {"warp_instructions", role.warpInstructions},
                     {"tensor_flops", role.tensorFlops},
                     {"special_function_ops", role.specialFunctionOps},
                     {"shared_wavefronts", role.sharedWavefronts},
                     {"tensor_memory_bytes", role.tensorMemoryBytes},
                     {"estimated_cycles", std::move(cycles)}});
  }
  return json::Object{{"entry", text(launch.entry)},
                      {"ctas", launch.ctas},
                      {"tensor_memory_columns", launch.tensorColumns},
                      {"lines", std::move(lines)},
                      {"roles", std::move(roles)},
                      {"estimated_bound", findBound(launch).key}};
}

static json::Value encode(const bundle::Remark &remark) {
  StringRef withoutColumn = StringRef(remark.location).rsplit(':').first;
  auto [file, digits] = withoutColumn.rsplit(':');
  unsigned line = 0;
  to_integer(digits, line, 10);
  return json::Object{{"kind", text(remark.kind)},
                      {"file", text(file)},
                      {"line", line},
                      {"message", text(remark.message)},
                      {"warning", remark.isWarning}};
}

std::string Report::toJSON() const {
  json::Array launches, remarks, insertions;
  for (const bundle::Remark &remark : getRemarks(*this))
    remarks.push_back(encode(remark));
  for (const LaunchCounts &launch : counts)
    launches.push_back(encode(launch));
  for (const bundle::Insertion &insertion : bundle.insertions)
    insertions.push_back(json::Object{{"kind", text(insertion.kind)},
                                      {"reason", text(insertion.reason)},
                                      {"location", text(insertion.location)}});
  json::Value report =
      json::Object{{"kernel", text(bundle.name)},
                   {"arch", text(bundle.arch)},
                   {"ptxas", assembly ? encode(*assembly, bundle) : nullptr},
                   {"launches", std::move(launches)},
                   {"remarks", std::move(remarks)},
                   {"insertions", std::move(insertions)}};
  return formatv("{0:2}\n", report);
}
