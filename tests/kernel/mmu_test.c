// Debian builds no kernel with 39-bit addresses or 64 KiB pages, so those tables are made here.
#include "support/unit.h"

#include <unistd.h>

#include "kernel/mmu.h"

#define RAM_BASE 0x80000000

struct shape {
    unsigned page_bits, address_bits;
    unsigned shifts[6]; // of each level's index, from the top, as in the Arm architecture manual
};

static const struct shape shapes[] = {
    {12, 39, {30, 21, 12}},     {12, 48, {39, 30, 21, 12}}, {12, 52, {48, 39, 30, 21, 12}},
    {14, 36, {25, 14}},         {14, 47, {36, 25, 14}},     {14, 48, {47, 36, 25, 14}},
    {14, 52, {47, 36, 25, 14}}, {16, 42, {29, 16}},         {16, 48, {42, 29, 16}},
    {16, 52, {42, 29, 16}},
};

// Maps the address by `leaf`, an entry at the level whose index begins at bit `leaf_shift`.
static uint64_t translate(const struct shape *shape, uint64_t address, unsigned leaf_shift,
                          uint64_t leaf, uint64_t *physical)
{
    int fd;
    assert_ok(scratch_file_create(&fd));
    assert_int_equal(ftruncate(fd, 8 << shape->page_bits), 0);
    for (unsigned level = 0, top = shape->address_bits; top > leaf_shift; level++) {
        unsigned shift = shape->shifts[level];
        uint64_t index = address >> shift & ((1u << (top - shift)) - 1);
        uint64_t entry =
            shift == leaf_shift ? leaf : (RAM_BASE + ((level + 1) << shape->page_bits)) | 3;
        assert_true(fd_pwrite_all(fd, &entry, 8, (level << shape->page_bits) + index * 8));
        top = shift;
    }
    struct mapped_file file;
    DEFER(ram_deinit) struct ram ram = {0};
    assert_ok(mapped_file_adopt(fd, &file));
    assert_ok(ram_add_raw(&ram, &file, RAM_BASE));
    struct mmu mmu = {CPU_AARCH64, RAM_BASE, shape->page_bits, shape->address_bits, 0};
    assert_int_equal(mmu_translate(&mmu, &ram, address ^ (uint64_t)1 << leaf_shift, physical), 0);
    assert_int_equal(mmu_translate(&mmu, &ram, address << 16 >> 16, physical), 0);
    return mmu_translate(&mmu, &ram, address, physical);
}

TEST(pages_and_blocks_of_every_shape)
{
    for (const struct shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        uint64_t address = UINT64_MAX << shape->address_bits | 0x95a5a5a5a5a58, physical;
        uint64_t page = 1u << shape->page_bits, block = page * page / 8;
        const uint64_t attributes = 0x00e8000000000400;
        assert_int_equal(
            translate(shape, address, shape->page_bits, 0x1240000000 | attributes | 3, &physical),
            page - address % page);
        assert_int_equal(physical, 0x1240000000 + address % page);
        assert_int_equal(translate(shape, address, 2 * shape->page_bits - 3,
                                   0x1240000000 | attributes | 1, &physical),
                         block - address % block);
        assert_int_equal(physical, 0x1240000000 + address % block);
    }
}

TEST(physical_addresses_of_52_bits)
{
    uint64_t physical;
    assert_true(translate(&shapes[9], 0xfff1000000000010, 16, 0x40000000 | 0xa000 | 3, &physical));
    assert_int_equal(physical, 0xa000040000010);
    assert_true(
        translate(&shapes[2], 0xfff1000000000010, 12, 0x2000040000000 | 0x200 | 3, &physical));
    assert_int_equal(physical, 0xa000040000010);
}

UNIT_TESTS(mmu, cmocka_unit_test(pages_and_blocks_of_every_shape),
           cmocka_unit_test(physical_addresses_of_52_bits));
