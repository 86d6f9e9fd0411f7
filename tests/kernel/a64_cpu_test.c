#include "support/unit.h"

#include <string.h>

#include "kernel/a64_cpu.h"

#define UNKNOWN 0xbad

// What each leaves in x0, from x0 = 7, x1 = 0xffff800012345678, x2 = 0xfffffff0 and x3 unknown.
static const struct {
    const char *text;
    uint32_t words[4];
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
    {"add x0, x1, x3", {0x8b030020}, UNKNOWN},
    {"clz x0, x1", {0xdac01020}, UNKNOWN},
    {"cmp x3, #0; cset w0, eq", {0xf100007f, 0x1a9f17e0}, UNKNOWN},
    {"ldxr x0, [sp]", {0xc85f7fe0}, UNKNOWN},
};

static uint8_t stack[64];

static struct a64_value load(struct a64_memory *memory, uint64_t address, unsigned size)
{
    (void)memory;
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
                          .pc = 0x1234};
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
    a64_cpu_learn(&cpu, cpu.x[3], 0);
    assert_int_equal(a64_cpu_takes(&cpu, 0xb4000040).bits, 1);
    assert_int_equal(cpu.x[4].trust, A64_UNKNOWN);
}

UNIT_TESTS(a64_cpu, cmocka_unit_test(instructions_give_their_results),
           cmocka_unit_test(copies_of_an_unknown_value_are_learnt_together));
