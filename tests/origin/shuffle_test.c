// The processor runs each instruction on random registers, and must agree about every byte.
#include "origin/shuffle.h"

#include <stdlib.h>
#include <string.h>

#include "support/unit.h"
#include "translate/features.h"

// Each is followed by a return. All write vector register 1.
__asm__(".pushsection .text\n"
        ".intel_syntax noprefix\n"
        ".macro each operands, names:vararg\n"
        ".irp name, \\names\n"
        "\\name \\operands\n"
        "ret\n"
        ".endr\n"
        ".endm\n"
        "shuffles:\n"
        "each \"xmm1, xmm2\", movdqa, movups, movq, movss, movsd, movlhps, movhlps, movddup\n"
        "each \"xmm1, xmm2\", punpcklbw, punpckhwd, punpckldq, punpckhqdq, unpcklps, unpckhpd\n"
        "each \"xmm1, xmm2\", pshufb, blendvps, blendvpd, pblendvb, pmovzxbd, pmovzxdq\n"
        "each \"xmm1, xmm2, 0x9c\", pshufd, shufps, shufpd, pblendw, blendps, insertps\n"
        "each \"xmm1, xmm2, 5\", palignr, shufpd, blendpd\n"
        "each \"xmm1, 3\", psrldq, pslldq\n"
        "each \"xmm1, eax, 3\", pinsrb, pinsrw, pinsrd\n"
        "each \"xmm1, eax\", movd, vmovd\n"
        "each \"xmm1, xmm2, rax, 1\", vpinsrq\n"
        "each \"xmm1, xmm2, xmm3\", vmovsd, vmovss, vmovlhps, vmovhlps\n"
        "each \"ymm1, xmm2\", vpbroadcastb, vpbroadcastq, vbroadcastss, vbroadcastsd, vpmovzxwq\n"
        "each \"ymm1, ymm2, ymm3\", vpunpcklqdq, vpshufb, vpermd, vpermps, vpermilps, vpermilpd\n"
        "each \"ymm1, ymm2, 0x1b\", vpermq, vpermpd, vpermilps, vpermilpd, vpshufd, vpsrldq\n"
        "each \"ymm1, ymm2, ymm3, 0x13\", vperm2i128, vpblendd, vpalignr, vshufpd, vshufi64x2\n"
        "each \"ymm1, ymm2, ymm3, 0x82\", vperm2f128\n"
        "each \"ymm1, ymm2, ymm3, ymm4\", vpblendvb, vblendvpd\n"
        "each \"ymm1, ymm2, xmm3, 1\", vinserti128, vinsertf64x2\n"
        "each \"xmm1, ymm2, 1\", vextracti128\n"
        ".irp mask, , {k1}, {k1}{z}\n"
        "each \"zmm1\\mask, zmm22\", vmovdqu8, vmovdqa64, vmovapd, vpexpandq, vpcompressd\n"
        "each \"zmm1\\mask, zmm22\", vcompresspd, vexpandps, vmovddup\n"
        "each \"zmm1\\mask, zmm22, zmm3\", vpermq, vpermw, vpermb, vpermt2q, vpermi2d, vpermt2pd\n"
        "each \"zmm1\\mask, zmm22, zmm3\", vpblendmq, vpblendmb, vblendmpd, vpunpckhdq\n"
        "each \"zmm1\\mask, zmm22, zmm3, 0x9d\", valignq, valignd, vshufi32x4, vshufps\n"
        "each \"zmm1\\mask, zmm22, ymm3, 1\", vinserti64x4, vinsertf32x8\n"
        "each \"zmm1\\mask, zmm22, xmm3, 2\", vinserti32x4\n"
        "each \"zmm1\\mask, zmm22, 0x4e\", vpermq\n"
        "each \"ymm1\\mask, zmm22, 1\", vextracti64x4\n"
        "each \"xmm1\\mask, zmm22, 3\", vextracti64x2\n"
        "each \"zmm1\\mask, xmm22\", vbroadcasti32x2, vbroadcastsd, vpmovzxbd\n"
        "each \"zmm1\\mask, rax\", vpbroadcastq\n"
        "each \"ymm1\\mask, zmm22\", vpmovqd, vpmovwb\n"
        "each \"xmm1\\mask, zmm22\", vpmovqb\n"
        "each \"xmm1\\mask, xmm22, xmm3\", vmovsd\n"
        ".endr\n"
        "shuffles_end:\n"
        ".att_syntax\n"
        ".popsection");
extern const uint8_t shuffles[], shuffles_end[];

static void run(const uint8_t *code, struct machine *before, struct packed_vectors *after)
{
    static struct xsave_area own, area;
    struct xsave_layout layout;
    xsave_layout_read(&layout);
    vectors_unpack(&layout, &before->vectors, &area);
    __asm__ volatile("xsave64 %[own]\n"
                     "xrstor64 %[area]\n"
                     "xchg %%rax, %%rcx\n"
                     "lea -128(%%rsp), %%rsp\n"
                     "call *%[code]\n"
                     "lea 128(%%rsp), %%rsp\n"
                     "xchg %%rax, %%rcx\n"
                     "xsave64 %[area]\n"
                     "xrstor64 %[own]"
                     : [own] "+m"(own), [area] "+m"(area)
                     : "a"(layout.parts), "d"(0), "c"(before->cpu.gpr[RAX]), [code] "r"(code));
    vectors_pack(&layout, &area, after);
}

static void fill(void *bytes, size_t size, unsigned *seed)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)rand_r(seed);
}

static void check(const uint8_t *code, struct machine *machine, unsigned seed)
{
    struct packed_vectors *vectors = &machine->vectors, after;
    fill(vectors->legacy.xmm, sizeof vectors->legacy.xmm, &seed);
    fill((uint8_t *)vectors + sizeof vectors->legacy, sizeof *vectors - sizeof vectors->legacy,
         &seed);
    fill(machine->cpu.gpr, sizeof machine->cpu.gpr, &seed);
    vectors->legacy.mxcsr = MXCSR_INITIAL;
    vectors->legacy.control = X87_CONTROL_INITIAL;
    run(code, machine, &after);
    for (unsigned at = 0; at < 64; at++) {
        struct location from, to = {IN_VECTOR, 1, at, 8 - at % 8};
        if (decoded_writes(&machine->code, to).kind == NOWHERE)
            continue;
        uint64_t value = 0;
        bool is_known = shuffle_source(machine, to, &from);
        for (unsigned i = 0; is_known && i < MAX(from.size, 1); i++)
            value |= (uint64_t)vector_byte(&after, 1, at + i) << 8 * i;
        if (!is_known || machine_value(machine, from) != value)
            fail_msg("%s at %td, byte %u",
                     ZydisMnemonicGetString(machine->code.instruction.mnemonic), code - shuffles,
                     at);
    }
}

TEST(each_byte_comes_from_where_the_processor_takes_it)
{
    static struct machine machine;
    struct xsave_layout layout;
    xsave_layout_read(&layout);
    if (!layout.parts)
        skip(); // no xsave
    feature_set present = features_of_processor(0);
    for (const uint8_t *code = shuffles; code < shuffles_end;
         code += machine.code.instruction.length + 1) {
        decode(0, code, shuffles_end - code, &machine.code);
        const ZydisDecodedInstruction *instruction = &machine.code.instruction;
        unsigned parts = instruction->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX  ? XSTATE_KEPT
                         : instruction->encoding == ZYDIS_INSTRUCTION_ENCODING_VEX ? 7
                                                                                   : 3;
        if (parts & ~layout.parts || features_of_instruction(instruction) & ~present)
            continue;
        for (unsigned seed = 1; seed <= 4; seed++)
            check(code, &machine, seed);
    }
}

UNIT_TESTS(shuffle, cmocka_unit_test(each_byte_comes_from_where_the_processor_takes_it));
