// From a kernel's virtual addresses to physical ones, by its page tables.
#pragma once

#include "kernel/ram.h"

struct mmu {
    enum cpu cpu;
    uint64_t root; // the physical address of the top table
    unsigned page_bits, address_bits;
    uint64_t encryption_mask; // bits of an entry that are no part of the address
};

// Returns how many bytes from `address` on are mapped in a row at *physical; 0 if none.
uint64_t mmu_translate(const struct mmu *mmu, struct ram *ram, uint64_t address,
                       uint64_t *physical);
