// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The programs behind `hindcast locks`. They are one object because they share their maps.
#include "locks/bpf/kernel_locks.h"
#include "locks/bpf/user_locks.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
