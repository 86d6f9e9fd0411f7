#include "kernel/mmu.h"

#include <endian.h>

enum {
    ENTRY_VALID = 1,
    A64_ENTRY_TABLE = 2, // or, at the last level, a page
    X64_ENTRY_LARGE = 0x80,
};

static uint64_t low_bits(unsigned count)
{
    return ((uint64_t)1 << count) - 1;
}

static uint64_t entry_address(const struct mmu *mmu, uint64_t entry)
{
    uint64_t frame = entry & ~low_bits(mmu->page_bits) & ~mmu->encryption_mask;
    if (mmu->cpu == CPU_X86_64)
        return frame & low_bits(52);
    // ARM64 keeps the top of a 52-bit address in bits that the page size leaves free.
    if (mmu->page_bits == 16)
        return (frame & low_bits(48)) | (entry >> 12 & 15) << 48;
    if (mmu->address_bits == 52)
        return (frame & low_bits(50)) | (entry >> 8 & 3) << 50;
    return frame & low_bits(48);
}

uint64_t mmu_translate(const struct mmu *mmu, struct ram *ram, uint64_t address, uint64_t *physical)
{
    if (mmu->cpu == CPU_AARCH64 && address >> 55 & 1)
        address |= ~low_bits(56); // a tag
    if (~address >> (mmu->address_bits - (mmu->cpu == CPU_X86_64)))
        return 0;
    address &= low_bits(mmu->address_bits);
    unsigned step = mmu->page_bits - 3;
    unsigned shift = mmu->page_bits + (mmu->address_bits - mmu->page_bits - 1) / step * step;
    for (uint64_t table = mmu->root, entry;; shift -= step) {
        uint64_t slot = table + (address >> shift & low_bits(step)) * sizeof entry;
        if (ram_read(ram, slot, &entry, sizeof entry) != sizeof entry ||
            !((entry = le64toh(entry)) & ENTRY_VALID))
            return 0;
        table = entry_address(mmu, entry);
        bool is_block =
            mmu->cpu == CPU_X86_64 ? entry & X64_ENTRY_LARGE : !(entry & A64_ENTRY_TABLE);
        if (is_block || shift == mmu->page_bits) {
            uint64_t within = address & low_bits(shift);
            *physical = (table & ~low_bits(shift)) + within;
            return ((uint64_t)1 << shift) - within;
        }
    }
}
