#include "record/ring_pages.h"

#include <string.h>
#include <unistd.h>

#include "runtime/abi.h"

void ring_pages_deinit(struct ring_pages *pages)
{
    close_scoped(&pages->fd);
    map_deinit(&pages->last);
    map_deinit(&pages->next);
    vec_deinit(&pages->taken);
}

static bool take_if_free(struct ring_pages *pages, size_t slot)
{
    if (slot == pages->taken.count)
        vec_push(&pages->taken, false);
    if (pages->taken.items[slot])
        return false;
    pages->taken.items[slot] = true;
    return true;
}

bool ring_pages_write(struct ring_pages *pages, uint64_t address, const uint8_t *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t first = pages->search_from, start = done;
        while (done < size && take_if_free(pages, pages->search_from++)) {
            map_slot(&pages->next, address + done)->number = pages->search_from - 1;
            done += GUEST_PAGE;
        }
        if (!fd_pwrite_all(pages->fd, bytes + start, done - start, first * GUEST_PAGE))
            return false;
    }
    return true;
}

bool ring_pages_hold(const struct ring_pages *pages, uint64_t address, const uint8_t *page)
{
    uint8_t held[GUEST_PAGE];
    const union map_value *slot = map_find(&pages->last, address);
    return slot && fd_pread_all(pages->fd, held, sizeof held, slot->number * GUEST_PAGE) &&
           !memcmp(held, page, sizeof held);
}

void ring_pages_keep(struct ring_pages *pages, uint64_t address, uint64_t size)
{
    for (uint64_t end = address + size; address < end; address += GUEST_PAGE) {
        const union map_value *slot = map_find(&pages->last, address);
        if (slot)
            *map_slot(&pages->next, address) = *slot;
    }
}

static int by_address(const void *a, const void *b)
{
    return COMPARE(((const struct map_entry *)a)->key, ((const struct map_entry *)b)->key);
}

void ring_pages_commit(struct ring_pages *pages, struct trace_output *out, u64_vec *superseded)
{
    DEFER(vec_deinit) VEC(struct map_entry) sorted = {0};
    map_each (page, &pages->next)
        vec_push(&sorted, *page);
    vec_sort(&sorted, by_address);
    for (size_t i = 0, count; i < sorted.count; i += count) {
        const struct map_entry *run = &sorted.items[i];
        for (count = 1; i + count < sorted.count &&
                        run[count].key == run->key + count * GUEST_PAGE &&
                        run[count].value.number == run->value.number + count;)
            count++;
        trace_output_record(out, RECORD_STORED,
                            FIELDS(run->key, count * GUEST_PAGE, run->value.number * GUEST_PAGE),
                            NULL, 0);
    }
    map_each (page, &pages->last) {
        const union map_value *now = map_find(&pages->next, page->key);
        if (!now || now->number != page->value.number)
            vec_push(superseded, page->value.number);
    }
    map_deinit(&pages->last);
    pages->last = pages->next;
    pages->next = (struct map){0};
}

void ring_pages_release(struct ring_pages *pages, const u64_vec *slots)
{
    vec_each (slot, slots)
        pages->taken.items[*slot] = false;
    pages->search_from = 0;
}

void ring_pages_shrink(struct ring_pages *pages)
{
    size_t count = pages->taken.count;
    while (count && !pages->taken.items[count - 1])
        count--;
    // A small gain would only be asked for again at the next keyframe.
    if (count < pages->taken.count / 2 && ftruncate(pages->fd, (off_t)count * GUEST_PAGE) == 0) {
        pages->taken.count = count;
        pages->search_from = 0;
    }
}
