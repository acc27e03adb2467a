//===- Profiler.cpp - Profiles a launch in place of running it ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Profiler.h"
#include "Timing/Join.h"
#include "Timing/Model.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

/// Registers are dealt to warps in units, from a file for each scheduler.
static unsigned getCtasByRegisters(const Launch &launch, unsigned registers) {
  constexpr unsigned numSchedulers = 4, unit = 8;
  unsigned perWarp = llvm::alignTo(std::max(registers, 1u), unit) * warpSize;
  unsigned warps = registersPerSm / numSchedulers / perWarp * numSchedulers;
  return std::max(warps / launch.getWarpsPerCta(), 1u);
}

llvm::Error timing::recordLaunch(Launch &launch, CountOccupancy countOccupancy,
                                 Recording &recording) {
  const Program &program = launch.program;
  const ProfileOptions &options = *launch.options.profile;
  if (program.module->isDebug)
    return llvm::createStringError(
        "it was compiled for a debugger, which leaves its SASS unoptimized");
  if (Cluster::estimateBytes(launch) > launch.options.limits.clusterBytes)
    return llvm::createStringError("one cluster is too large to emulate");
  if (options.progress)
    options.progress("assembling", 0);
  Tags tags(program);
  // The driver would compile PTX of an earlier or a general target for this
  // GPU.
  std::string arch = llvm::formatv("sm_{0}a", launch.architecture.sm);
  llvm::Expected<Disassembly> disassembly =
      options.disassemble(tags.printPtx(), program.entry->name, arch);
  if (!disassembly)
    return disassembly.takeError();
  if (llvm::Error error = parseSass(disassembly->listing, program.entry->name)
                              .moveInto(recording.code))
    return error;

  recording.name = program.entry->name;
  recording.grid = launch.grid;
  recording.block = launch.block;
  recording.clusterShape = launch.clusterShape;
  recording.registers = disassembly->registers;
  recording.sharedBytes =
      program.dynamicSharedOffset + launch.dynamicSharedBytes;
  auto limitOccupancy = [&](unsigned maxCtasPerSm) {
    Occupancy occupancy = countOccupancy(maxCtasPerSm);
    recording.ctasPerSm = occupancy.ctasPerSm;
    recording.residentClusters = occupancy.clusters;
  };
  limitOccupancy(getCtasByRegisters(launch, recording.registers));

  llvm::BitVector landmarks = chooseLandmarks(program, tags, recording.code);
  llvm::Expected<Sample> sample = sampleLaunch(launch, landmarks, recording);
  if (!sample)
    return sample.takeError();
  // A CTA that finds no room in tensor memory is resident, but only waits.
  if (recording.tensorColumns)
    limitOccupancy(
        std::min(recording.ctasPerSm, tensorColumns / recording.tensorColumns));
  if (options.progress)
    options.progress("matching the SASS", 0);
  return joinTraces(launch, tags, landmarks, *sample, recording);
}

/// Whether emulating all of the launch takes a few seconds at most.
static bool isSmall(const Recording &recording) {
  constexpr double maxEffort = 1 << 27;
  // What takes as long as one instruction does.
  constexpr double flopsPerEffort = 1024, bytesPerEffort = 32;
  constexpr double effortToStart = 2048;
  double effort = 0;
  for (const Outline &outline : recording.outlines)
    effort += effortToStart + outline.work +
              outline.tensorFlops / flopsPerEffort +
              llvm::sum_of(outline.bytes) / bytesPerEffort;
  return !recording.outlines.empty() &&
         effort * recording.numRuns / recording.outlines.size() <= maxEffort;
}

std::vector<Finding> timing::profileLaunch(Launch &launch,
                                           CountOccupancy countOccupancy,
                                           LaunchProfile &profile) {
  launch.keepsInStep = true;
  Recording recording;
  std::vector<Finding> interruption;
  llvm::handleAllErrors(
      recordLaunch(launch, countOccupancy, recording),
      [&](const FindingError &error) {
        const Remark &fault = error.finding.primary;
        if (fault.message == interruptedMessage)
          interruption.push_back(error.finding);
        profile.refusal = llvm::formatv("the emulator stopped at {0}:{1}: {2}",
                                        fault.location.file,
                                        fault.location.line, fault.message);
      },
      [&](const llvm::ErrorInfoBase &error) {
        profile.refusal = error.message();
      });
  if (!profile.refusal)
    profile = predict(recording, *launch.options.profile);
  profile.name = launch.program.entry->name;
  if (!interruption.empty() || !isSmall(recording))
    return interruption;
  return launch.run();
}
