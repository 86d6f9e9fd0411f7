#include "replay/gdb/registers.h"

#include <string.h>

#include "replay/gdb/wire.h"

enum {
    PART_AVX = 1 << 2,
    PARTS_AVX512 = 7 << 5,
    X87_SIZE = 10,
};

// In gdb's order.
static const struct {
    const char *name, *type;
    unsigned word;
} general[] = {
    {"rax", "int64", RAX},
    {"rbx", "int64", RBX},
    {"rcx", "int64", RCX},
    {"rdx", "int64", RDX},
    {"rsi", "int64", RSI},
    {"rdi", "int64", RDI},
    {"rbp", "data_ptr", RBP},
    {"rsp", "data_ptr", RSP},
    {"r8", "int64", 8},
    {"r9", "int64", 9},
    {"r10", "int64", 10},
    {"r11", "int64", 11},
    {"r12", "int64", 12},
    {"r13", "int64", 13},
    {"r14", "int64", 14},
    {"r15", "int64", 15},
    {"rip", "code_ptr", GPR_COUNT + 1},
};

enum gdb_vectors gdb_vectors_here(void)
{
    struct xsave_layout layout;
    xsave_layout_read(&layout);
    if ((layout.parts & PARTS_AVX512) == PARTS_AVX512)
        return GDB_AVX512;
    return layout.parts & PART_AVX ? GDB_AVX : GDB_SSE;
}

static void add(struct buffer *xml, const char *name, unsigned bits, const char *type,
                const char *group)
{
    buffer_printf(xml, "<reg name='%s' bitsize='%u' type='%s'", name, bits, type);
    if (group)
        buffer_printf(xml, " group='%s'", group);
    buffer_puts(xml, "/>\n");
}

static void add_run(struct buffer *xml, const char *stem, unsigned first, unsigned count,
                    const char *suffix, unsigned bits, const char *type)
{
    for (unsigned i = first; i < first + count; i++)
        buffer_printf(xml, "<reg name='%s%u%s' bitsize='%u' type='%s'/>\n", stem, i, suffix, bits,
                      type);
}

static void add_flags(struct buffer *xml, const char *type, const char *const *bits, size_t count)
{
    buffer_printf(xml, "<flags id='%s' size='4'>", type);
    for (size_t i = 0; i < count; i++)
        if (bits[i])
            buffer_printf(xml, "<field name='%s' start='%zu' end='%zu'/>", bits[i], i, i);
    buffer_puts(xml, "</flags>\n");
}

// Types belong to a feature, so each that has XMM registers needs this.
static void add_xmm_type(struct buffer *xml)
{
    static const struct {
        const char *name, *element;
        unsigned count;
    } views[] = {{"v4_float", "ieee_single", 4}, {"v2_double", "ieee_double", 2},
                 {"v16_int8", "int8", 16},       {"v8_int16", "int16", 8},
                 {"v4_int32", "int32", 4},       {"v2_int64", "int64", 2}};
    for (size_t i = 0; i < COUNT_OF(views); i++)
        buffer_printf(xml, "<vector id='%s' type='%s' count='%u'/>", views[i].name,
                      views[i].element, views[i].count);
    buffer_puts(xml, "<union id='vec128'>");
    for (size_t i = 0; i < COUNT_OF(views); i++)
        buffer_printf(xml, "<field name='%s' type='%s'/>", views[i].name, views[i].name);
    buffer_puts(xml, "<field name='uint128' type='uint128'/></union>\n");
}

static void next_feature(struct buffer *xml, const char *name)
{
    buffer_printf(xml, "</feature><feature name='org.gnu.gdb.i386.%s'>\n", name);
}

static void describe_core(struct buffer *xml)
{
    static const char *const flags[] = {"CF", NULL, "PF", NULL,  "AF",  NULL, "ZF", "SF",
                                        "TF", "IF", "DF", "OF",  NULL,  NULL, "NT", NULL,
                                        "RF", "VM", "AC", "VIF", "VIP", "ID"};
    static const char *const segments[] = {"cs", "ss", "ds", "es", "fs", "gs"};
    static const char *const x87[] = {"fctrl", "fstat", "ftag",  "fiseg",
                                      "fioff", "foseg", "fooff", "fop"};
    add_flags(xml, "i386_eflags", flags, COUNT_OF(flags));
    for (size_t i = 0; i < COUNT_OF(general); i++)
        add(xml, general[i].name, 64, general[i].type, NULL);
    add(xml, "eflags", 32, "i386_eflags", NULL);
    for (size_t i = 0; i < COUNT_OF(segments); i++)
        add(xml, segments[i], 32, "int32", NULL);
    add_run(xml, "st", 0, 8, "", 8 * X87_SIZE, "i387_ext");
    for (size_t i = 0; i < COUNT_OF(x87); i++)
        add(xml, x87[i], 32, "int", "float");
}

void gdb_registers_describe(enum gdb_vectors level, struct buffer *xml)
{
    static const char *const mxcsr[] = {"IE", "DE", "ZE", "OE", "UE", "PE", "DAZ", "IM",
                                        "DM", "ZM", "OM", "UM", "PM", NULL, NULL,  "FZ"};
    buffer_puts(xml, "<?xml version='1.0'?><!DOCTYPE target SYSTEM 'gdb-target.dtd'><target>"
                     "<architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>"
                     "<feature name='org.gnu.gdb.i386.core'>\n");
    describe_core(xml);
    next_feature(xml, "sse");
    add_xmm_type(xml);
    add_flags(xml, "i386_mxcsr", mxcsr, COUNT_OF(mxcsr));
    add_run(xml, "xmm", 0, 16, "", 128, "vec128");
    add(xml, "mxcsr", 32, "i386_mxcsr", "vector");
    next_feature(xml, "linux");
    add(xml, "orig_rax", 64, "int", NULL);
    next_feature(xml, "segments");
    add(xml, "fs_base", 64, "int", NULL);
    add(xml, "gs_base", 64, "int", NULL);
    if (level >= GDB_AVX) {
        next_feature(xml, "avx");
        add_run(xml, "ymm", 0, 16, "h", 128, "uint128");
    }
    if (level >= GDB_AVX512) {
        next_feature(xml, "avx512");
        add_xmm_type(xml);
        buffer_puts(xml, "<vector id='v2ui128' type='uint128' count='2'/>");
        add_run(xml, "xmm", 16, 16, "", 128, "vec128");
        add_run(xml, "ymm", 16, 16, "h", 128, "uint128");
        add_run(xml, "k", 0, 8, "", 64, "uint64");
        add_run(xml, "zmm", 0, 32, "h", 256, "v2ui128");
    }
    buffer_puts(xml, "</feature></target>\n");
}

// FXSAVE keeps one bit for each register; gdb wants the two that FSAVE gives.
static uint32_t full_tags(const struct legacy_vectors *legacy)
{
    enum {
        VALID,
        ZERO,
        SPECIAL,
        EMPTY
    };
    uint32_t tags = 0;
    unsigned top = legacy->status >> 11 & 7;
    for (unsigned i = 0; i < 8; i++) {
        const uint8_t *value = legacy->st[(i - top) & 7];
        uint64_t fraction;
        memcpy(&fraction, value, sizeof fraction);
        unsigned exponent = (value[9] & 0x7fU) << 8 | value[8], tag = SPECIAL;
        if (!(legacy->tags >> i & 1))
            tag = EMPTY;
        else if (!exponent && !fraction)
            tag = ZERO;
        else if (exponent && exponent != 0x7fff && fraction >> 63)
            tag = VALID;
        tags |= tag << 2 * i;
    }
    return tags;
}

static void put_upper_slices(const struct packed_vectors *vectors, size_t offset, size_t size,
                             struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(vectors->zmm_upper); i++)
        wire_put_hex(out, vectors->zmm_upper[i] + offset, size);
}

void gdb_registers_encode(enum gdb_vectors level, const struct cpu_state *cpu,
                          const struct packed_vectors *vectors, struct buffer *out)
{
    enum {
        USER_CS = 0x33,
        USER_SS = 0x2b,
        ALWAYS_SET = 0x202
    };
    const struct legacy_vectors *legacy = &vectors->legacy;
    const uint32_t flags_and_segments[7] = {(uint32_t)cpu->flags | ALWAYS_SET, USER_CS, USER_SS};
    const uint32_t x87[8] = {legacy->control, legacy->status,
                             full_tags(legacy), [7] = legacy->opcode & 0x7ffU};
    const uint64_t call_and_bases[] = {UINT64_MAX, cpu->fs_base, cpu->gs_base};
    for (size_t i = 0; i < COUNT_OF(general); i++)
        wire_put_hex(out, &cpu->word[general[i].word], sizeof(uint64_t));
    wire_put_hex(out, flags_and_segments, sizeof flags_and_segments);
    for (size_t i = 0; i < COUNT_OF(legacy->st); i++)
        wire_put_hex(out, legacy->st[i], X87_SIZE);
    wire_put_hex(out, x87, sizeof x87);
    wire_put_hex(out, legacy->xmm, sizeof legacy->xmm);
    wire_put_hex(out, &legacy->mxcsr, sizeof legacy->mxcsr);
    wire_put_hex(out, call_and_bases, sizeof call_and_bases);
    if (level >= GDB_AVX)
        wire_put_hex(out, vectors->ymm_high, sizeof vectors->ymm_high);
    if (level >= GDB_AVX512) {
        put_upper_slices(vectors, 0, 16, out);
        put_upper_slices(vectors, 16, 16, out);
        wire_put_hex(out, vectors->opmask, sizeof vectors->opmask);
        wire_put_hex(out, vectors->zmm_high, sizeof vectors->zmm_high);
        put_upper_slices(vectors, 32, 32, out);
    }
}

void gdb_registers_expedite(const struct cpu_state *cpu, struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(general); i++) {
        buffer_printf(out, "%02zx:", i);
        wire_put_hex(out, &cpu->word[general[i].word], sizeof(uint64_t));
        buffer_putc(out, ';');
    }
}
