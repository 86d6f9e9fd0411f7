// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The programs behind `hindcast locks`. They are one object because they share their maps.
#include "locks/bpf/kernel_locks.h"
#include "locks/bpf/user_locks.h"

// Never attached: the command runs it.
SEC("raw_tp")
int describe_address(const __u64 *arguments)
{
    __u64 address = arguments[0];
    return bpf_snprintf(control.symbol, sizeof control.symbol, (char *)settings.symbol_format,
                        &address, sizeof address) <= 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
