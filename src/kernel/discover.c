// The table of exports is self-relative, so it can be read before any address is known. It leads
// to kimage_voffset, and to init_task, whose empty lists tell their own virtual addresses.
#include "kernel/discover.h"

#include <inttypes.h>

#include "base/map.h"
#include "format/kallsyms.h"
#include "kernel/place.h"

enum {
    EXPORTS_REACH = 4 << 20, // on either side of one name
    IMAGE_REACH = 96 << 20,  // from the data back to the text
    TASK_WORDS = 512,
    UTS_FIELD = 65,
    MOST_TRIES = 64,
};

struct discovery {
    struct ram *ram;
    void (*offer)(const char *text, void *context);
    void *context;
    size_t tries;
};

// Addresses here are those of the RAM as it is now, which may be provisional.
struct image {
    uint64_t task, uts;
    uint64_t to_virtual, to_physical; // added to such an address
};

static uint64_t word_at(struct ram *ram, uint64_t address)
{
    uint64_t word = 0;
    ram_read(ram, address, &word, sizeof word);
    return le64toh(word);
}

static uint64_t virtual_offset(struct ram *ram, uint64_t task)
{
    DEFER(map_deinit) struct map votes = {0};
    for (uint64_t at = task; at < task + TASK_WORDS * sizeof at; at += 8) {
        uint64_t word = word_at(ram, at);
        if (word >> 56 == 0xff && word == word_at(ram, at + 8) &&
            ++map_slot(&votes, word - at)->number == 3)
            return word - at;
    }
    return 0;
}

static bool read_exports(struct ram *ram, uint64_t name, struct image *out)
{
    uint64_t start = ALIGN_DOWN(name, 4), probe;
    while (name - start < EXPORTS_REACH && ram_read(ram, start - 4096, &probe, sizeof probe))
        start -= 4096;
    SCOPED(free) uint8_t *bytes = xmalloc(2 * (size_t)EXPORTS_REACH);
    struct cursor window =
        cursor_over(bytes, ram_read(ram, start, bytes, 2 * (size_t)EXPORTS_REACH));
    uint64_t offset = kallsyms_export(&window, start, "kimage_voffset");
    if (!offset || !(out->task = kallsyms_export(&window, start, "init_task")) ||
        !(out->uts = kallsyms_export(&window, start, "init_uts_ns")))
        return false;
    out->to_virtual = virtual_offset(ram, out->task);
    out->to_physical = out->to_virtual - word_at(ram, offset);
    return out->to_virtual != 0;
}

// The top table is a page of the image by which the image maps itself. Its own lower tables may be
// anywhere, so the pieces must be in place meanwhile.
static bool find_root(struct ram *ram, const struct image *image, struct mmu *mmu)
{
    static const unsigned shapes[][2] = {{12, 39}, {12, 48}, {12, 52}, {14, 36}, {14, 47},
                                         {14, 48}, {14, 52}, {16, 42}, {16, 48}, {16, 52}};
    uint64_t task = image->task + image->to_physical, mapped;
    bool found = false;
    DEFER(vec_deinit) u64_vec given = {0};
    ram_get_addresses(ram, &given);
    place_pieces(ram, NULL, image->task, task);
    for (uint64_t back = 0; back < 2 * (uint64_t)IMAGE_REACH && !found; back += 4096) {
        // Backward from the data first; before 4.20 the table came after it.
        uint64_t root =
            ALIGN_DOWN(back < IMAGE_REACH ? task - back : task + back - IMAGE_REACH, 4096);
        for (size_t i = 0; i < COUNT_OF(shapes) && !found; i++) {
            *mmu = (struct mmu){CPU_AARCH64, root, shapes[i][0], shapes[i][1], 0};
            found = root % (1u << mmu->page_bits) == 0 &&
                    mmu_translate(mmu, ram, image->task + image->to_virtual, &mapped) &&
                    mapped == task;
        }
    }
    ram_set_addresses(ram, given.items);
    return found;
}

static bool visit_name(uint64_t address, void *context)
{
    struct discovery *discovery = context;
    struct ram *ram = discovery->ram;
    struct image image;
    struct mmu mmu;
    if (!read_exports(ram, address, &image) || !find_root(ram, &image, &mmu))
        return ++discovery->tries < MOST_TRIES;
    char uts[4 + 3 * UTS_FIELD + 1] = "";
    ram_read(ram, image.uts, uts, sizeof uts - 1);
    int name = memcmp(uts, "Linux", 6) == 0 ? 0 : 4;
    uint64_t offset = image.to_virtual - image.to_physical;
    // The text's true start comes with the symbols.
    SCOPED(free)
    char *text = xasprintf("OSRELEASE=%s\nPAGESIZE=%u\nSYMBOL(init_uts_ns)=%" PRIx64
                           "\nOFFSET(uts_namespace.name)=%d\nSYMBOL(swapper_pg_dir)=%" PRIx64
                           "\nNUMBER(kimage_voffset)=0x%" PRIx64 "\n",
                           uts + name + 2 * (size_t)UTS_FIELD, 1u << mmu.page_bits,
                           image.uts + image.to_virtual, name, mmu.root + offset, offset);
    discovery->offer(text, discovery->context);
    return false;
}

void discover_vmcoreinfo(struct ram *ram, void (*offer)(const char *text, void *context),
                         void *context)
{
    struct discovery discovery = {ram, offer, context, 0};
    ram_search(ram, "kimage_voffset", sizeof "kimage_voffset", ANY_PHASE, visit_name, &discovery);
}
