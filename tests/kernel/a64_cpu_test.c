#include "support/unit.h"

#include <string.h>

#include "kernel/a64_cpu.h"

#define UNKNOWN 0xbad
#define START 0x1234

// What each leaves in x0, from x0 = 7, x1 = 0xffff800012345678, x2 = 0xfffffff0 and x3 unknown.
static const struct {
    const char *text;
    uint32_t words[5];
    uint64_t result;
} programs[] = {
    {"add x0, x1, #0x10, lsl 12", {0x91404020}, 0xffff800012355678},
    {"sub w0, w1, w2", {0x4b020020}, 0x12345688},
    {"add x0, x1, w2, sxtw 2", {0x8b22c820}, 0xffff800012345638},
    {"and x0, x1, #0xffffffffffffc000", {0x9272c420}, 0xffff800012344000},
    {"orr w0, wzr, #0x55555555", {0x3200f3e0}, 0x55555555},
    {"bic x0, x1, x2, lsr 8", {0x8a622020}, 0xffff800012000000},
    {"asr x0, x1, #44", {0x936cfc20}, 0xfffffffffffffff8},
    {"ubfx x0, x1, #8, #12", {0xd3484c20}, 0x456},
    {"sbfiz x0, x2, #4, #32", {0x937c7c40}, 0xffffffffffffff00},
    {"bfi x0, x1, #8, #8", {0xb3781c20}, 0x7807},
    {"movk x0, #0xbeef, lsl 16", {0xf2b7dde0}, 0xbeef0007},
    {"mov w0, #-22", {0x128002a0}, 0xffffffea},
    {"lsl x0, x2, x0", {0x9ac02040}, 0x7ffffff800},
    {"smaddl x0, w2, w0, x1", {0x9b200440}, 0xffff800012345608},
    {"adrp x0, .+0x2000", {0xd0000000}, 0x3000},
    {"cmp x1, x2; cset w0, hi", {0xeb02003f, 0x1a9f97e0}, 0x1},
    {"cmp x1, x2; cset w0, gt", {0xeb02003f, 0x1a9fd7e0}, 0x0},
    {"cmp w2, #0; cneg w0, w2, lt", {0x7100005f, 0x5a82a440}, 0x10},
    {"tst x1, #1; ccmp x0, #8, #4, ne; csel x0, x1, x2, eq",
     {0xf240003f, 0xfa481804, 0x9a820020},
     0xffff800012345678},
    {"str x1, [sp, #-16]!; ldrsh x0, [sp, #4]", {0xf81f0fe1, 0x79800be0}, 0xffffffffffff8000},
    {"stp x1, x2, [sp, #-16]!; ldp x3, x0, [sp], #16", {0xa9bf0be1, 0xa8c103e3}, 0xfffffff0},
    {"strb w1, [sp, x0]; ldrb w0, [sp, #7]", {0x38206be1, 0x39401fe0}, 0x78},
    {"casa w0, w2, [sp]; ldar w0, [sp]", {0x88e07fe2, 0x88dfffe0}, 0xfffffff0},
    {"clz x0, x2", {0xdac01040}, 0x20},
    {"clz w0, w0", {0x5ac01000}, 0x1d},
    {"rbit w0, w0", {0x5ac00000}, 0xe0000000},
    {"rev w0, w1", {0x5ac00820}, 0x78563412},
    {"rev x0, x1", {0xdac00c20}, 0x785634120080ffff},
    {"rev16 w0, w1", {0x5ac00420}, 0x34127856},
    {"udiv w0, w2, w0", {0x1ac00840}, 0x24924922},
    {"umulh x0, x1, x2", {0x9bc27c20}, 0xffff7ff0},
    {"ror w0, w1, #8", {0x13812020}, 0x78123456},
    {"extr x0, x0, x1, #60", {0x93c1f000}, 0x7f},
    {"cmp x0, x2; ngc x0, xzr", {0xeb02001f, 0xda1f03e0}, 0xffffffffffffffff},
    {"cmp x2, x0; adc x0, x0, x0", {0xeb00005f, 0x9a000000}, 0xf},
    {"str x1, [sp]; mov x0, sp; dc zva, x0; ldr x0, [sp]",
     {0xf90003e1, 0x910003e0, 0xd50b7420, 0xf94003e0},
     0x0},
    // An atomic operation succeeds, and memory holds its result.
    {"str x2, [sp]; ldadd x0, x0, [sp]", {0xf90003e2, 0xf82003e0}, 0xffffffe9},
    {"str x2, [sp]; ldxr x0, [sp]; add x3, x0, #1",
     {0xf90003e2, 0xc85f7fe0, 0x91000403},
     0xffffffef},
    {"ldxr x0, [sp]; eor x3, x0, x2", {0xc85f7fe0, 0xca020003}, 0xfffffff0},
    {"add x0, x1, x3", {0x8b030020}, UNKNOWN},
    {"cls x0, x1", {0xdac01420}, UNKNOWN},
    {"sdiv w0, w2, w0", {0x1ac00c40}, UNKNOWN},
    {"cmp x3, #0; cset w0, eq", {0xf100007f, 0x1a9f17e0}, UNKNOWN},
    {"ldxr x0, [sp]", {0xc85f7fe0}, UNKNOWN},
};

static uint8_t stack[64];
static const uint32_t *program;

static struct a64_value load(struct a64_memory *memory, uint64_t address, unsigned size)
{
    (void)memory;
    if (address >= START)
        return a64_sure(program[(address - START) / 4]);
    uint64_t bits = 0;
    memcpy(&bits, stack + address, size);
    return a64_sure(bits);
}

static void store(struct a64_memory *memory, struct a64_cpu *cpu, uint64_t address, unsigned size,
                  struct a64_value value)
{
    (void)memory;
    (void)cpu;
    memcpy(stack + address, &value.bits, size);
}

static struct a64_cpu run(const uint32_t *words)
{
    struct a64_cpu cpu = {.x = {a64_sure(7), a64_sure(0xffff800012345678), a64_sure(0xfffffff0)},
                          .pc = START};
    program = words;
    a64_cpu_forget(&cpu, 3, 30);
    cpu.x[31] = a64_sure(32);
    for (; *words; words++)
        a64_cpu_execute(&cpu, &(struct a64_memory){load, store}, *words);
    return cpu;
}

TEST(instructions_give_their_results)
{
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        struct a64_value result = run(programs[i].words).x[0];
        if ((result.trust ? result.bits : UNKNOWN) != programs[i].result)
            fail_msg("%s", programs[i].text);
    }
}

TEST(copies_of_an_unknown_value_are_learnt_together)
{
    struct a64_cpu cpu = run((uint32_t[]){0xaa0303e0, 0});                // mov x0, x3
    assert_int_equal(a64_cpu_takes(&cpu, 0xb4000040).trust, A64_UNKNOWN); // cbz x0
    a64_cpu_learn(&cpu, cpu.x[3], a64_sure(0));
    assert_int_equal(a64_cpu_takes(&cpu, 0xb4000040).bits, 1);
    assert_int_equal(cpu.x[4].trust, A64_UNKNOWN);
}

TEST(written_registers_are_named)
{
    assert_int_equal(a64_cpu_writes(0xa8c15033), 1 << 19 | 1 << 20 | 1 << 1); // ldp, then x1 moves
    assert_int_equal(a64_cpu_writes(0xa90153f3), 0);               // stp x19, x20, [sp, #16]
    assert_int_equal(a64_cpu_writes(0xf8408c83), 1 << 3 | 1 << 4); // ldr x3, [x4, #8]!
    assert_int_equal(a64_cpu_writes(0xf8256883), 0);               // str x3, [x4, x5]
    assert_int_equal(a64_cpu_writes(0xfa421024), 0);               // ccmp x1, x2, #4, ne
    assert_int_equal(a64_cpu_writes(0xc8057c41), 1 << 5);          // stxr w5, x1, [x2]
    assert_int_equal(a64_cpu_writes(0xd5384107), 1 << 7);          // mrs x7, sp_el0
}

UNIT_TESTS(a64_cpu, cmocka_unit_test(instructions_give_their_results),
           cmocka_unit_test(copies_of_an_unknown_value_are_learnt_together),
           cmocka_unit_test(written_registers_are_named));
