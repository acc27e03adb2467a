//===- Report.h - Words findings --------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_REPORT_H
#define TRUCHET_LIB_EMULATOR_MACHINE_REPORT_H

#include "Machine/Cluster.h"

namespace truchet::emulator {

/// The innermost source line outside a compiler's own headers.
Location locate(const Program &program, const Instruction &instruction);
Location locateEntry(const Program &program);

/// The opcode without most of its qualifiers, quoted: 'st.shared'.
std::string getShortName(const Instruction &instruction);
/// "3 arrivals", "1 arrival".
std::string plural(int64_t count, llvm::StringRef noun);
/// "0-3, 8".
std::string formatRanges(uint32_t mask);

/// Names a byte: "byte 16 of 'a[1]'", or by its address if it has no name.
std::string describe(const Launch &launch, Place place);
/// The name alone, without quotes.
std::string getObjectName(const Launch &launch, Place place);
/// "mbarrier 'full[1]'".
std::string describe(const Mbarrier &barrier);
Threads getThreads(const Launch &launch, const Dim3 &cta, unsigned warp,
                   LaneMask lanes);

Remark makeRemark(const Site &site, const llvm::Twine &message);
Finding makeFinding(FindingKind kind, Remark primary);
/// Has a note for each call that the instruction was inlined into.
Finding makeFinding(FindingKind kind, const Site &site,
                    const llvm::Twine &message, const llvm::Twine &cure = "");
/// Adds a remark as a note, likewise followed by its callers.
void addNote(Finding &finding, const Program &program,
             const Instruction &instruction, Remark remark);
void addNote(Finding &finding, const Site &site, const llvm::Twine &message);

/// Appends those that do not repeat a finding already there.
void mergeFindings(std::vector<Finding> &findings, std::vector<Finding> more);

/// Tells who waits for what, when none of the clusters can go on.
Finding describeHang(llvm::ArrayRef<Cluster *> clusters,
                     uint64_t clustersNotStarted);
Finding describeEndlessLoop(const Cluster &cluster);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_REPORT_H
