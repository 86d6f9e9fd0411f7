// A TARGET operand, opened together with its symbols and unwinder.
#pragma once

#include "cli/flags.h"
#include "target/open.h"
#include "unwind/unwind.h"

struct evidence {
    // From the flags.
    struct target_options target_options;
    struct symbol_options symbol_options;
    const char *value; // --value: the address or variable to follow back; or NULL
    bool thorough;     // --thorough: searches in a recording have no time limit
    // Once open.
    struct target *target;
    struct symbols *symbols;
    struct unwinder *unwinder;
};

// clang-format off
#define SYMBOL_FLAGS(evidence)                                                                     \
    {"--symbols", .value = "DIR", .help = "look for binaries and debug files in DIR too",          \
     .list = &(evidence)->symbol_options.folders},                                                 \
    {"--sysroot", .value = "DIR", .help = "read the target's files under DIR",                     \
     .text = &(evidence)->target_options.sysroot}
#define EVIDENCE_FLAGS(evidence)                                                                   \
    {"--symbol-server", .value = "URL", .help = "download a minidump's symbols from URL",          \
     .text = &(evidence)->symbol_options.server},                                                  \
    SYMBOL_FLAGS(evidence)
#define DAC_FLAG(evidence)                                                                         \
    {"--dac", .value = "FILE", .help = "read .NET with FILE, the runtime's libmscordaccore.so",    \
     .text = &(evidence)->symbol_options.dac}
#define KERNEL_FLAGS(evidence)                                                                     \
    {"--vmlinux", .value = "FILE", .help = "take a dumped kernel's lines and types from FILE",     \
     .text = &(evidence)->target_options.kernel.vmlinux},                                          \
    {"--ram-base", .value = "ADDR", .help = "the physical address at which raw RAM begins",        \
     .text = &(evidence)->target_options.kernel.ram_base},                                         \
    {"--ram", .value = "FILE[@ADDR]", .help = "a further piece of raw RAM; may be repeated",       \
     .list = &(evidence)->target_options.kernel.pieces},                                           \
    {"--ignore-registers", .help = "recover a kernel's running tasks from their stacks alone",     \
     .on = &(evidence)->target_options.kernel.ignore_registers}
// clang-format on

struct error *evidence_open(struct evidence *evidence, const char *name);
void evidence_close(struct evidence *evidence); // accepts one that was never opened
