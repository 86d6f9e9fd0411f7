#include "target/xsave.h"

#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

enum {
    ENABLED_AT = 464, // Linux's copy of XCR0
    PRESENT_AT = 512,
    FIXED_SIZE = 576,
    KNOWN_PARTS = 0x2ff,
    LARGEST = 2696,
};

static const struct part {
    unsigned bit, offset, size;
} parts[] = {
    {2, 576, 256},  {3, 960, 64},    {4, 1024, 64}, {5, 1088, 64},
    {6, 1152, 512}, {7, 1664, 1024}, {9, 2688, 8},
};

// CPUID is slow in a virtual machine, and a dump may have thousands of threads.
static unsigned offset_here(const struct part *part)
{
    static unsigned offsets[COUNT_OF(parts)];
    unsigned *offset = &offsets[part - parts];
#ifdef __x86_64__
    unsigned unused[3];
    if (!*offset)
        __get_cpuid_count(0xd, part->bit, &unused[0], offset, &unused[1], &unused[2]);
#endif
    return *offset ? *offset : part->offset;
}

static uint64_t keep_known_parts(uint8_t *field)
{
    uint64_t mask;
    memcpy(&mask, field, sizeof mask);
    mask &= KNOWN_PARTS;
    memcpy(field, &mask, sizeof mask);
    return mask;
}

void xsave_append_standard(const struct register_set *set, struct buffer *out)
{
    uint8_t area[LARGEST] = {0};
    size_t size = MIN(set->size, FIXED_SIZE);
    memcpy(area, set->data, size);
    uint64_t enabled = keep_known_parts(area + ENABLED_AT);
    keep_known_parts(area + PRESENT_AT);
    for (const struct part *part = parts; part < parts + COUNT_OF(parts); part++) {
        if (!(enabled >> part->bit & 1))
            continue;
        if (offset_here(part) + part->size <= set->size)
            memcpy(area + part->offset, (const uint8_t *)set->data + offset_here(part), part->size);
        size = part->offset + part->size;
    }
    buffer_append(out, area, size);
}
