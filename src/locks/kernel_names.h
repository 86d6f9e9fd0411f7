// Names for the running kernel's addresses, from /proc/kallsyms.
#pragma once

#include "base/common.h"

struct kernel_name {
    const char *name;   // lasts as long as the kernel_names
    const char *module; // "vmlinux", "ext4", "bpf"
    uint64_t offset;
};

// The file is read at the first question, so creating this costs nothing. BPF programs have names
// only if they are loaded at that moment. NULL means /proc/kallsyms.
struct kernel_names *kernel_names_create(const char *path);
void kernel_names_destroy(struct kernel_names *names);
DEFINE_SCOPED(kernel_names_destroy, struct kernel_names *)

// Looks addresses up one by one instead, since the kernel takes a tenth of a second to list all its
// symbols. `describe` gives "name+0x10/0x40 [module]", other text for an address without a symbol,
// or NULL if it failed. The caller must then know a function's address from a variable's.
typedef const char *kernel_describer(uint64_t address, void *context);
void kernel_names_ask(struct kernel_names *names, kernel_describer *describe, void *context);

// False if the file is unreadable or hides its addresses (kernel.kptr_restrict, no CAP_SYSLOG).
bool kernel_names_available(struct kernel_names *names);

// The function, or the variable, that covers the address; never merely the nearest symbol.
// Variables have names only in kernels with CONFIG_KALLSYMS_ALL.
bool kernel_names_function(struct kernel_names *names, uint64_t address, struct kernel_name *out);
bool kernel_names_variable(struct kernel_names *names, uint64_t address, struct kernel_name *out);

// The address of the symbol with this name, or 0. It searches them all.
uint64_t kernel_names_address(struct kernel_names *names, const char *name);

// Whether a function at the top of a traced stack is part of BPF or of the tracepoint.
bool kernel_name_is_tracing(const char *function);
// Whether it is part of taking or releasing a lock, such as __mutex_lock or _raw_spin_unlock.
bool kernel_name_is_locking(const char *function);
