//===- Options.td - The options of the truchet command -----*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

include "llvm/Option/OptParser.td"

// An option is visible to the subcommands that take it.
def List : OptionVisibility;
def Compile : OptionVisibility;
def Run : OptionVisibility;
def Check : OptionVisibility;
def Report : OptionVisibility;
def Layout : OptionVisibility;
def Profile : OptionVisibility;

defvar Every = [List, Compile, Run, Check, Report, Layout, Profile];
defvar Compiling = [Compile, Run, Check, Report, Profile];
defvar Emulating = [Run, Check, Report];
defvar Launching = [Run, Check, Report, Profile];

class Switch<list<OptionVisibility> subcommands, string help>
    : Flag<["--"], !subst("_", "-", NAME)>, Visibility<subcommands>,
      HelpText<help>;

// Takes both `--name VALUE` and `--name=VALUE`.
multiclass Valued<list<OptionVisibility> subcommands, string value,
                  string help> {
  def NAME : Separate<["--"], !subst("_", "-", NAME)>, Visibility<subcommands>,
             MetaVarName<value>, HelpText<help>;
  def NAME#_eq : Joined<["--"], !subst("_", "-", NAME)#"=">,
                 Visibility<subcommands>, Alias<!cast<Option>(NAME)>;
}

def help : Switch<Every, "Print this help">;
def : Flag<["-"], "h">, Visibility<Every>, Alias<help>;

defm arch : Valued<!listconcat([List], Compiling), "ARCH",
    "sm_90a, sm_100a, sm_100f, sm_103a, sm_107 or sm_120a">;
def define : JoinedOrSeparate<["-"], "D">, Visibility<Compiling>,
    MetaVarName<"NAME=VALUE">,
    HelpText<"Set a compile-time parameter to a Python literal or a word">;
defm arg : Valued<Compiling, "NAME=SPEC", "Give an argument (see below)">;

defm emit : Valued<[Compile], "FORM",
    "mlir, llvm, ptx (the default), cubin, sass or bundle">;
def output : JoinedOrSeparate<["-"], "o">, Visibility<[Compile, Check, Profile]>,
    MetaVarName<"FILE">, HelpText<"Write to FILE, not to standard output">,
    HelpTextForVariants<[Check, Profile],
                        "For a command: write the results as JSON">;
def debug : Switch<[Compile, Run],
    "Keep the kernel's prints and assertions in code for a GPU">;

defm save : Valued<[Run, Check], "NAME=FILE.npy",
    "Write a tensor argument after the run">;
def emulate : Switch<[Run, Profile],
    "Use the emulator even where there is a GPU">;
def strict : Switch<[Check], "Treat warnings as errors">;
defm suppress : Valued<[Check], "FILE",
    "For a command: silence the findings that FILE lists">;
def every_config : Switch<[Run, Check, Profile],
    "For a command: run every configuration of a Triton autotuner">;
defm seed : Valued<Emulating, "N", "Vary the emulator's schedule, reproducibly">;
defm resident : Valued<[Run, Check], "N",
    "The most CTAs that the emulator runs at once, though always one cluster">;
defm order : Valued<[Run, Check], "ORDER",
    "How the emulator starts CTAs: forward, reverse or shuffled">;
defm sms : Valued<Emulating, "N", "The number of SMs of the emulated GPU">;
def json : Switch<[Check, Report, Profile], "Print JSON on standard output">;

defm grid : Valued<Launching, "X[,Y[,Z]]", "For PTX: the grid, in CTAs">;
defm block : Valued<Launching, "X[,Y[,Z]]",
    "For PTX: the threads of a CTA (default: .reqntid)">;
defm cluster : Valued<Launching, "X[,Y[,Z]]",
    "For PTX: the cluster (default: .reqnctapercluster)">;
defm smem : Valued<Launching, "BYTES", "For PTX: dynamic shared memory">;

defm gpu : Valued<[Profile], "GPU",
    "Predict for the h100, h200, b200 or gb200, and compile for it">;
def measure : Switch<[Profile],
    "Compile clock stamps in, and measure on the first GPU">;
defm trace : Valued<[Profile], "FILE", "Write the timeline for Perfetto">;

defm svg : Valued<[Layout, Profile], "FILE", "Draw a picture in FILE">;
