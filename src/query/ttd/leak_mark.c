// Marks the blocks that the program can still reach, as a conservative collector would. Where there
// is doubt, a block counts as reachable.
#include <elf.h>

#include "query/ttd/leak.h"

enum {
    RED_ZONE = 128,
    WORDS_AT_ONCE = 8192,
};

struct marker {
    struct target *target;
    struct timeline *timeline;
    acquisition_vec *blocks;
    VEC(const struct acquisition *) unread;
};

static int compare_addresses(const void *a, const void *b)
{
    return COMPARE(((const struct acquisition *)a)->item, ((const struct acquisition *)b)->item);
}

// The index of the first block that ends after the address.
static size_t block_from(const acquisition_vec *blocks, uint64_t address)
{
    size_t low = 0, high = blocks->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (blocks->items[middle].item + MAX(blocks->items[middle].size, 1) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void mark(struct marker *marker, uint64_t word, bool from_allocator)
{
    size_t index = block_from(marker->blocks, word);
    struct acquisition *block =
        index < marker->blocks->count ? &marker->blocks->items[index] : NULL;
    if (!block || word < block->item || block->holding == HOLDING_REACHABLE)
        return;
    // glibc's next chunk begins in this block's last eight bytes.
    if (from_allocator && word > block->item && word % 16 == 0 &&
        word + 8 >= block->item + block->size)
        return;
    block->holding = HOLDING_REACHABLE;
    vec_push(&marker->unread, block);
}

static void read_words(struct marker *marker, uint64_t start, uint64_t end, bool from_allocator)
{
    static _Thread_local uint64_t words[WORDS_AT_ONCE];
    for (start = ALIGN_UP(start, 8); start + 8 <= end;) {
        size_t size = target_read_some(marker->target, start, words,
                                       MIN(ALIGN_DOWN(end - start, 8), sizeof words));
        for (size_t i = 0; i < size / 8; i++)
            if (words[i])
                mark(marker, words[i], from_allocator);
        start = size >= 8 ? start + ALIGN_DOWN(size, 8) : ALIGN_UP(start + 1, 4096);
    }
}

static void read_between_blocks(struct marker *marker, struct range range, bool from_allocator)
{
    const acquisition_vec *blocks = marker->blocks;
    for (size_t i = block_from(blocks, range.start); range.start < range.end; i++) {
        bool is_ahead = i < blocks->count && blocks->items[i].item < range.end;
        read_words(marker, range.start, is_ahead ? blocks->items[i].item : range.end,
                   from_allocator);
        range.start = is_ahead ? blocks->items[i].item + blocks->items[i].size : range.end;
    }
}

// Freed memory is full of stale pointers. It can be left out only if every block is known.
static void read_region(struct marker *marker, const struct region *region,
                        const struct map *heap_pages)
{
    uint64_t start = region->start;
    vec_each (thread, &marker->target->threads) {
        uint64_t sp = thread->registers.value[X64_RSP];
        if (sp - RED_ZONE >= region->start && sp < region->end &&
            string_equal(region->path, "[stack]"))
            start = sp - RED_ZONE;
    }
    const struct module *module = target_module_at(marker->target, region->start);
    DEFER(vec_deinit) range_vec touched = {0};
    if (region->path && *region->path == '/')
        vec_push(&touched, {start, region->end});
    else
        timeline_touched_pages(marker->timeline, ALIGN_DOWN(start, 4096), region->end, &touched);
    bool is_heap = heap_pages && string_equal(region->path, "[heap]");
    vec_each (range, &touched) {
        for (uint64_t page = ALIGN_DOWN(range->start, 4096); page < range->end && !is_heap;
             page += 4096)
            if (!heap_pages || !map_find(heap_pages, page))
                read_between_blocks(marker, (struct range){MAX(page, start), page + 4096},
                                    !module || !module->is_main);
    }
}

// Memory can be made read-only after it is filled, as the part of a module before its data is.
static bool may_hold_pointers(const struct target *target, const struct region *region)
{
    if (region->flags & REGION_WRITE || (!region->path && region->flags & REGION_READ))
        return true;
    return region->flags == REGION_READ && region < vec_last(&target->regions) &&
           region[1].flags & REGION_WRITE && string_equal(region->path, region[1].path);
}

struct error *run_ledger_mark(struct travel *travel, struct position from,
                              struct run_ledger *ledger)
{
    EXCURSION(travel);
    vec_sort(&ledger->blocks, compare_addresses);
    // A dynamic program that has not begun has no heap, and no library that could have made one.
    TRY(travel_visit(travel, from));
    const struct target *early = travel->visit.target;
    const struct thread *first = travel_running_scope(travel).thread;
    const struct module *running =
        first ? target_module_at(early, first->registers.value[X64_RIP]) : NULL;
    bool knows_all =
        running && running->start == target_auxv(early, AT_BASE) && early->modules.count <= 3;

    TRY(travel_visit(travel, travel->history->last));
    struct marker marker = {travel->visit.target, travel->timeline, &ledger->blocks, {0}};
    vec_each (thread, &marker.target->threads)
        for (unsigned i = 0; i < X64_RIP; i++)
            mark(&marker, thread->registers.value[i], false);
    vec_each (region, &marker.target->regions)
        if (may_hold_pointers(marker.target, region))
            read_region(&marker, region, knows_all ? &ledger->heap_pages : NULL);
    while (marker.unread.count) {
        const struct acquisition *block = marker.unread.items[--marker.unread.count];
        read_words(&marker, block->item, block->item + block->size, false);
    }
    vec_deinit(&marker.unread);
    return NULL;
}
