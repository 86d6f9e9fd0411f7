// Vector instructions that are newer than the decoder. They only read memory and name no general
// register, so an old instruction of the same form can stand in for them while they are decoded.
#include <string.h>

#include "base/common.h"
#include "translate/instruction.h"

enum {
    VEX_3 = 0xc4,
    MAP_0F38 = 2,
    MAP_0F3A = 3,
    PREFIX_66 = 1,
    PREFIX_F3 = 2,
    VPSHUFB = 0x00,
    VPALIGNR = 0x0f,
};

// The Intel Architecture Instruction Set Extensions Programming Reference.
static const char *set_of(unsigned map, unsigned prefix, unsigned opcode)
{
    if (map != MAP_0F38)
        return map == MAP_0F3A && opcode == 0xde ? "SM3" : NULL;
    switch (opcode) {
    case 0x50 ... 0x51:
        return "AVX_VNNI_INT8";
    case 0x72:
    case 0xb0 ... 0xb1:
        return "AVX_NE_CONVERT";
    case 0xb4 ... 0xb5:
        return "AVX_IFMA";
    case 0xcb ... 0xcd:
        return "SHA512";
    case 0xd2 ... 0xd3:
        return "AVX_VNNI_INT16";
    case 0xda:
        return prefix < PREFIX_F3 ? "SM3" : "SM4";
    default:
        return NULL;
    }
}

const char *instruction_stand_in(const uint8_t *bytes, size_t available,
                                 uint8_t out[ZYDIS_MAX_INSTRUCTION_LENGTH])
{
    size_t size = MIN(available, ZYDIS_MAX_INSTRUCTION_LENGTH), at = 0;
    memcpy(out, bytes, size);
    while (at < size && (out[at] == 0x67 || (out[at] & 0xfe) == 0x64 || (out[at] & 0xe7) == 0x26))
        at++;
    if (at + 4 > size || out[at] != VEX_3)
        return NULL;
    unsigned map = out[at + 1] & 0x1f;
    const char *set = set_of(map, out[at + 2] & 3, out[at + 3]);
    out[at + 2] = (out[at + 2] & ~3) | PREFIX_66;
    out[at + 3] = map == MAP_0F38 ? VPSHUFB : VPALIGNR;
    return set;
}
