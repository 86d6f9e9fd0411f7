// Finds the kernel in physical memory: its VMCOREINFO, the address of raw RAM, its page tables.
// RAM survives a reset, so it may hold earlier boots too; each candidate is put to the test.
#pragma once

#include "kernel/kernel.h"

// Sets kernel->boot and places the raw pieces. `*found` is false, with no error, if nothing in the
// memory looks like a kernel.
struct error *boot_find(struct kernel *kernel, bool *found);

// As mmu_translate. Without page tables, the image and the linear map can still be read.
uint64_t boot_translate(const struct boot *boot, struct ram *ram, uint64_t address,
                        uint64_t *physical);

// By ARM64's linear map of all RAM. False if the address is not in it.
bool boot_linear_to_physical(const struct boot *boot, uint64_t address, uint64_t *physical);
