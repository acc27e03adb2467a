//===- Definedness.cpp - Follows undefined bytes --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Report.h"

#include <cstring>
#include <numeric>

using namespace truchet::emulator;

Definedness::Definedness(Warp &warp, Row *tags, unsigned numSlots)
    : warp(warp), tags(tags), undefined(numSlots, allLanes) {
  std::memset(tags, Unwritten, numSlots * sizeof(Row));
  for (const Preset &preset : warp.cluster.program.presets)
    undefined[preset.slot] = 0;
}

Row Definedness::read(Slot slot) const {
  Row row = {};
  for (unsigned lane : LanesOf{undefined[slot]})
    row[lane] = tags[slot][lane];
  return row;
}

void Definedness::write(Slot slot, LaneMask lanes, const Row &row) {
  for (unsigned lane : LanesOf{lanes})
    write(slot, lane, row[lane]);
}

uint8_t Definedness::getWorst(llvm::ArrayRef<Slot> slots, unsigned lane) const {
  uint8_t worst = Defined;
  for (Slot slot : slots)
    worst = std::max(worst, getWorstTag(read(slot, lane)));
  return worst;
}

/// Runs an instruction that only moves bits, with the tags in place of its
/// data. A shift moves whole bytes of ones, since it would split a tag.
void Definedness::replay(const Instruction &instruction, LaneMask lanes) {
  bool shifts = instruction.flow == Flow::Shift;
  size_t numUses = instruction.uses.size();
  llvm::SmallVector<Row, 8> rows;
  for (auto [index, slot] : llvm::enumerate(instruction.uses)) {
    bool isControl = index < instruction.numControlUses;
    Row &row = rows.emplace_back(isControl ? warp.registers[slot] : read(slot));
    if (shifts && !isControl)
      for (uint8_t &byte :
           llvm::MutableArrayRef(reinterpret_cast<uint8_t *>(&row), sizeof row))
        byte = byte ? 0xFF : 0;
  }
  rows.resize(numUses + instruction.defs.size());
  llvm::SmallVector<Slot, 8> slots(rows.size());
  std::iota(slots.begin(), slots.end(), 0);
  Instruction copy = instruction;
  copy.uses = llvm::ArrayRef(slots).take_front(numUses);
  copy.defs = llvm::ArrayRef(slots).drop_front(numUses);
  instruction.compute(rows.data(), copy);

  llvm::ArrayRef<Slot> control =
      instruction.uses.take_front(instruction.numControlUses);
  for (unsigned lane : LanesOf{lanes}) {
    uint8_t worst = getWorst(instruction.uses, lane);
    bool isSteeredBlindly = getWorst(control, lane);
    for (auto [index, slot] : llvm::enumerate(instruction.defs)) {
      uint32_t moved = rows[numUses + index][lane], result = 0;
      for (unsigned shift = 0; shift < 32; shift += 8)
        if (uint8_t tag = moved >> shift; tag || isSteeredBlindly)
          result |=
              (shifts || isSteeredBlindly || tag > LastOrigin ? worst : tag)
              << shift;
      write(slot, lane, result);
    }
  }
}

/// A byte is defined if both are, or if a defined one equals `decisive`.
static uint32_t combineBytes(uint32_t a, uint32_t aTags, uint32_t b,
                             uint32_t bTags, int decisive) {
  uint32_t result = 0;
  for (unsigned shift = 0; shift < 32; shift += 8) {
    uint8_t aTag = aTags >> shift, bTag = bTags >> shift;
    if ((aTag || uint8_t(a >> shift) != decisive) &&
        (bTag || uint8_t(b >> shift) != decisive))
      result |= std::max(aTag, bTag) << shift;
  }
  return result;
}

/// Tags are too coarse for C++'s bit-fields, which are set by masking their
/// neighbours' bits. So a byte from the stack counts as defined once some of
/// its bits are cleared by a constant.
static uint32_t forgiveBitFields(const Cluster &cluster, uint32_t tags,
                                 uint32_t mask) {
  for (unsigned shift = 0; shift < 32; shift += 8) {
    size_t origin = uint8_t(tags >> shift) - FirstOrigin;
    if (uint8_t(mask >> shift) != 0xFF && origin < cluster.origins.size() &&
        cluster.origins[origin].second.region->space == Space::Local)
      tags &= ~(0xFFu << shift);
  }
  return tags;
}

void Definedness::propagate(const Instruction &instruction, LaneMask lanes) {
  llvm::ArrayRef<Slot> uses = instruction.uses, defs = instruction.defs;
  Flow flow = instruction.flow;
  if (flow == Flow::Move || flow == Flow::Shift)
    return replay(instruction, lanes);
  for (unsigned lane : LanesOf{lanes}) {
    auto getValue = [&](Slot slot) { return warp.registers[slot][lane]; };
    if (flow == Flow::And || flow == Flow::Or || flow == Flow::Xor) {
      int decisive = flow == Flow::And ? 0 : flow == Flow::Or ? 0xFF : -1;
      for (auto [def, a, b] :
           llvm::zip(defs, uses, uses.drop_front(defs.size()))) {
        uint32_t result = combineBytes(getValue(a), read(a, lane), getValue(b),
                                       read(b, lane), decisive);
        if (flow == Flow::And && warp.cluster.program.slotNames[b].empty())
          result = forgiveBitFields(warp.cluster, result, getValue(b));
        write(def, lane, result);
      }
      continue;
    }
    // Only the low half of a narrow operand counts.
    uint8_t low = Defined, high = Defined;
    for (auto [index, slot] : llvm::enumerate(uses)) {
      uint32_t word = read(slot, lane);
      if (instruction.narrowUses >> index & 1)
        word &= 0xFFFF;
      if (flow == Flow::Pack)
        word = getWorstTag(word) << (index ? 0 : 16);
      low = std::max(low, getWorstTag(word & 0xFFFF));
      high = std::max(high, getWorstTag(word >> 16));
    }
    if (flow == Flow::Product)
      for (Slot factor : uses.take_front(2))
        if (!read(factor, lane) && !getValue(factor))
          low = high = getWorst(uses.drop_front(2), lane);
    if (flow != Flow::Halves && flow != Flow::Pack)
      low = high = std::max(low, high);
    for (Slot def : defs)
      write(def, lane, low * 0x0101u | high * 0x01010000u);
  }
}

void Definedness::stepSlowly(const Instruction &instruction, LaneMask reached,
                             LaneMask lanes) {
  LaneMask unsure = undefined[instruction.guard] & reached;
  if (!instruction.compute) {
    if (unsure)
      report(instruction, unsure, getWorst(instruction.guard, *LanesOf{unsure}),
             "decides whether " + getShortName(instruction) + " runs");
    return;
  }
  LaneMask affected = getUndefined(instruction.uses) & lanes;
  if (affected)
    propagate(instruction, affected);
  clear(instruction.defs, lanes & ~affected);
  for (unsigned lane : LanesOf{unsure})
    for (Slot slot : instruction.defs)
      write(slot, lane, spreadTag(getWorst(instruction.guard, lane)));
}

bool Definedness::checkControl(const Instruction &instruction, LaneMask lanes) {
  for (unsigned index = 0; index < instruction.numControlUses; ++index) {
    Slot slot = instruction.uses[index];
    uint32_t counted = instruction.narrowUses >> index & 1 ? 0xFFFF : ~0u;
    for (unsigned lane : LanesOf{undefined[slot] & lanes})
      if (uint32_t word = read(slot, lane) & counted) {
        report(instruction, undefined[slot] & lanes, getWorstTag(word),
               "is an address or a control operand of " +
                   getShortName(instruction));
        warp.cluster.halt();
        return false;
      }
  }
  return true;
}

void Definedness::markOrigin(llvm::MutableArrayRef<uint8_t> readTags,
                             const Instruction &instruction, unsigned lane,
                             Place place) {
  auto *first = llvm::find(readTags, Unwritten);
  if (first == readTags.end())
    return;
  auto &origins = warp.cluster.origins;
  size_t index =
      llvm::find_if(origins,
                    [&](const auto &origin) {
                      return origin.first.instruction == &instruction;
                    }) -
      origins.begin();
  if (FirstOrigin + index > LastOrigin)
    return;
  if (index == origins.size())
    origins.push_back(
        {{&warp, &instruction, laneBit(lane)},
         {place.region, place.offset + (first - readTags.begin())}});
  std::replace(first, readTags.end(), uint8_t(Unwritten),
               uint8_t(FirstOrigin + index));
}

void Definedness::report(const Instruction &instruction, LaneMask lanes,
                         uint8_t tag, const llvm::Twine &verb) {
  Cluster &cluster = warp.cluster;
  if (cluster.hasError() || cluster.hasReadUninitialized())
    return;
  Finding finding = makeFinding(
      FindingKind::Uninitialized, {&warp, &instruction, lanes},
      "uninitialized data " + verb,
      "write the memory or register first, or select the value away; "
      "multiplying by 0.0 does not remove a NaN");
  if (tag >= FirstOrigin &&
      size_t(tag - FirstOrigin) < cluster.origins.size()) {
    auto &[site, place] = cluster.origins[tag - FirstOrigin];
    finding.object = getObjectName(cluster.launch, place);
    addNote(finding, site,
            "it comes from this " + getShortName(*site.instruction) +
                ", which reads " + describe(cluster.launch, place) +
                " before anything writes it");
  }
  cluster.report(std::move(finding));
}
