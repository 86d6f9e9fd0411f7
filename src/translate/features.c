#include "translate/features.h"

#include <cpuid.h>
#include <pthread.h>
#include <string.h>

#include "base/strings.h"
#include "runtime/cpuid_filter.h"

enum {
    EAX,
    EBX,
    ECX,
    EDX
};

// Append only. `sets` matches the decoder's names of instruction sets; the first match counts.
static const struct feature {
    const char *name, *sets;
    uint32_t leaf;
    uint8_t subleaf, reg, bit;
} features[] = {
    {"sse3", "SSE3*", 1, 0, ECX, 0},
    {"ssse3", "SSSE3*", 1, 0, ECX, 9},
    {"sse4_1", "SSE4", 1, 0, ECX, 19},
    {"sse4_2", "SSE42", 1, 0, ECX, 20},
    {"popcnt", "POPCNT", 1, 0, ECX, 23},
    {"cx16", "CMPXCHG16B", 1, 0, ECX, 13},
    {"aes", "*AES", 1, 0, ECX, 25},
    {"pclmulqdq", "PCLMULQDQ", 1, 0, ECX, 1},
    {"movbe", "MOVBE", 1, 0, ECX, 22},
    {"xsave", "XSAVE", 1, 0, ECX, 26},
    {"avx", "AVX", 1, 0, ECX, 28},
    {"f16c", "F16C", 1, 0, ECX, 29},
    {"fma", "FMA", 1, 0, ECX, 12},
    {"avx2", "AVX2*", 7, 0, EBX, 5},
    {"bmi1", "BMI1", 7, 0, EBX, 3},
    {"bmi2", "BMI2", 7, 0, EBX, 8},
    {"lzcnt", "LZCNT", 0x80000001, 0, ECX, 5},
    {"adx", "ADOX_ADCX", 7, 0, EBX, 19},
    {"sha", "SHA", 7, 0, EBX, 29},
    {"gfni", "*GFNI*", 7, 0, ECX, 8},
    {"vaes", "*VAES*", 7, 0, ECX, 9},
    {"vpclmulqdq", "*VPCLMULQDQ*", 7, 0, ECX, 10},
    {"avx_vnni", "AVX_VNNI", 7, 1, EAX, 4},
    {"avx512bw", "AVX512BW*", 7, 0, EBX, 30},
    {"avx512cd", "AVX512CD*", 7, 0, EBX, 28},
    {"avx512dq", "AVX512DQ*", 7, 0, EBX, 17},
    {"avx512ifma", "AVX512_IFMA*", 7, 0, EBX, 21},
    {"avx512vbmi2", "AVX512_VBMI2*", 7, 0, ECX, 6},
    {"avx512vbmi", "AVX512_VBMI*", 7, 0, ECX, 1},
    {"avx512vnni", "AVX512_VNNI*", 7, 0, ECX, 11},
    {"avx512bitalg", "AVX512_BITALG*", 7, 0, ECX, 12},
    {"avx512vpopcntdq", "AVX512_VPOPCNTDQ*", 7, 0, ECX, 14},
    {"avx512bf16", "AVX512_BF16*", 7, 1, EAX, 5},
    {"avx512fp16", "AVX512_FP16*", 7, 0, EDX, 23},
    {"avx512f", "AVX512*", 7, 0, EBX, 16},
    {"sse4a", "SSE4A", 0x80000001, 0, ECX, 6},
    {"xop", "XOP", 0x80000001, 0, ECX, 11},
    {"fma4", "FMA4", 0x80000001, 0, ECX, 16},
    {"clflushopt", "CLFLUSHOPT", 7, 0, EBX, 23},
    {"clwb", "CLWB", 7, 0, EBX, 24},
    {"movdir", "MOVDIR", 7, 0, ECX, 27},
    {"serialize", "SERIALIZE", 7, 0, EDX, 14},
    {"avx_ifma", "AVX_IFMA", 7, 1, EAX, 23},
    {"avx_vnni_int8", "AVX_VNNI_INT8", 7, 1, EDX, 4},
    {"avx_vnni_int16", "AVX_VNNI_INT16", 7, 1, EDX, 10},
    {"avx_ne_convert", "AVX_NE_CONVERT", 7, 1, EDX, 5},
    {"sha512", "SHA512", 7, 1, EAX, 0},
    {"sm3", "SM3", 7, 1, EAX, 1},
    {"sm4", "SM4", 7, 1, EAX, 2},
};

static feature_set by_instruction_set[ZYDIS_ISA_SET_MAX_VALUE + 1];

feature_set features_of_instruction_set(const char *name)
{
    if (string_equal(name, "VAES")) // would match "*AES"
        name = "VAES_";
    for (unsigned i = 0; i < COUNT_OF(features); i++)
        if (wildcard_match(features[i].sets, name, false))
            return (feature_set)1 << i;
    return 0;
}

static void match_instruction_sets(void)
{
    for (unsigned set = 0; set < COUNT_OF(by_instruction_set); set++)
        by_instruction_set[set] = features_of_instruction_set(ZydisISASetGetString(set));
}

feature_set features_of_instruction(const ZydisDecodedInstruction *decoded)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, match_instruction_sets);
    return by_instruction_set[decoded->meta.isa_set];
}

feature_set features_of_processor(unsigned level)
{
    feature_set present = 0;
    // CPUID traps in a virtual machine, so each leaf is asked for once.
    uint32_t answers[4][4] = {0};
    static const uint32_t leaves[4][2] = {{1, 0}, {7, 0}, {7, 1}, {0x80000001, 0}};
    for (unsigned leaf = 0; leaf < COUNT_OF(leaves); leaf++) {
        uint32_t *r = answers[leaf];
        __get_cpuid_count(leaves[leaf][0], leaves[leaf][1], &r[EAX], &r[EBX], &r[ECX], &r[EDX]);
        cpuid_filter(leaves[leaf][0], leaves[leaf][1], level, r);
        for (unsigned i = 0; i < COUNT_OF(features); i++)
            if (features[i].leaf == leaves[leaf][0] && features[i].subleaf == leaves[leaf][1])
                present |= (feature_set)(r[features[i].reg] >> features[i].bit & 1) << i;
    }
    return present;
}

const char *feature_name(unsigned bit)
{
    return bit < COUNT_OF(features) ? features[bit].name : NULL;
}

void features_describe(feature_set set, struct buffer *out)
{
    for (unsigned bit = 0; bit < 64; bit++)
        if (set >> bit & 1)
            buffer_printf(out, "%s%s", out->size ? " " : "",
                          feature_name(bit) ? feature_name(bit) : "(unknown)");
}

void processor_name(char out[49])
{
    uint32_t words[13] = {0};
    for (size_t i = 0; i < 3; i++)
        __get_cpuid(0x80000002 + (unsigned)i, &words[4 * i], &words[4 * i + 1], &words[4 * i + 2],
                    &words[4 * i + 3]);
    memcpy(out, words, 49);
    for (size_t length = strlen(out); length && out[length - 1] == ' '; length--)
        out[length - 1] = '\0';
}
