#include "runtime/record/frame_vectors.h"

enum {
    XSTATE_MAGIC_1 = 0x46505853,
    XSTATE_MAGIC_2 = 0x46505845,
    PART_KEYS = 9,
    PART_TILES = 18, // which are in a frame only once the thread has used them
};

// In the legacy area's last bytes, to say that an XSAVE area follows.
struct xstate_description {
    uint32_t magic, size_with_trailer;
    uint64_t parts;
    uint32_t size;
};

static const uint32_t trailer = XSTATE_MAGIC_2;
static struct xsave_layout whole; // with tiles
static uint32_t usual_size, keys_offset;

void frame_vectors_measure(void)
{
    unsigned enabled = 0, size, offset, c, d;
    whole = xsave_layout;
    usual_size = whole.size;
    if (whole.parts)
        __asm__ volatile("xgetbv" : "=a"(enabled), "=d"(d) : "c"(0));
    for (uint32_t left = enabled & ~whole.parts; left; left &= left - 1) {
        unsigned part = __builtin_ctz(left);
        __cpuid_count(0xd, part, size, offset, c, d);
        if (offset + size + sizeof trailer > sizeof(struct frame_vectors))
            continue;
        whole.parts |= 1U << part;
        whole.size = MAX(whole.size, offset + size);
        if (part != PART_TILES)
            usual_size = MAX(usual_size, offset + size);
        if (part == PART_KEYS)
            keys_offset = offset;
    }
}

size_t frame_vectors_save(struct frame_vectors *saved)
{
    struct xsave_area *area = &saved->area;
    memset(saved, 0, whole.size);
    vectors_save(&whole, area);
    __asm__ volatile("" : "+m"(*saved)); // it has written beyond `area`
    area->legacy.last_pc = area->legacy.last_operand = 0;
    if (!whole.parts)
        return whole.size;
    // As the kernel does, so that a handler's edits to these count.
    area->in_use |= 3 | (whole.parts & 1U << PART_KEYS);
    bool has_tiles = area->in_use >> PART_TILES & 1;
    uint32_t size = has_tiles ? whole.size : usual_size;
    struct xstate_description description = {XSTATE_MAGIC_1, size + sizeof trailer,
                                             whole.parts & ~(has_tiles ? 0 : 1U << PART_TILES),
                                             size};
    memcpy(area->legacy.software, &description, offsetof(struct xstate_description, size) + 4);
    memcpy((char *)saved + size, &trailer, sizeof trailer);
    return size + sizeof trailer;
}

void frame_vectors_save_for_any_size(struct frame_vectors *saved)
{
    frame_vectors_save(saved);
    memcpy((char *)saved + whole.size, &trailer, sizeof trailer);
}

static bool read_description(uint64_t address, struct xstate_description *out)
{
    return guest_read(out, address + offsetof(struct legacy_vectors, software), sizeof *out) &&
           out->magic == XSTATE_MAGIC_1 && out->size >= xsave_layout.size;
}

bool frame_vectors_read(uint64_t address, struct xsave_area *area)
{
    struct xstate_description description;
    vectors_initial(area);
    if (!address)
        return true;
    area->in_use = 3;
    return guest_read(area, address,
                      read_description(address, &description) ? xsave_layout.size
                                                              : sizeof area->legacy);
}

// A handler that began natively runs with the default rights, which may not be the program's.
void frame_vectors_restore_keys(uint64_t address)
{
    struct xstate_description description;
    uint64_t in_use;
    uint32_t rights = 0;
    if (!keys_offset || !address || !read_description(address, &description) ||
        !(description.parts >> PART_KEYS & 1) ||
        !guest_read(&in_use, address + offsetof(struct xsave_area, in_use), sizeof in_use) ||
        (in_use >> PART_KEYS & 1 && !guest_read(&rights, address + keys_offset, sizeof rights)))
        return;
    __asm__ volatile("wrpkru" : : "a"(rights), "c"(0), "d"(0) : "memory");
}
