#include "record/ring_pages.h"

#include <string.h>
#include <unistd.h>

#include "runtime/abi.h"

void ring_pages_deinit(struct ring_pages *pages)
{
    close_scoped(&pages->fd);
    page_table_deinit(&pages->last);
    page_table_deinit(&pages->next);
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
            page_table_set(&pages->next, address + done, pages->search_from);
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
    uint64_t place = page_table_get(&pages->last, address);
    return place && fd_pread_all(pages->fd, held, sizeof held, (place - 1) * GUEST_PAGE) &&
           !memcmp(held, page, sizeof held);
}

void ring_pages_keep(struct ring_pages *pages, uint64_t address, uint64_t size)
{
    for (uint64_t end = address + size; address < end; address += GUEST_PAGE) {
        uint64_t place = page_table_get(&pages->last, address);
        if (place)
            page_table_set(&pages->next, address, place);
    }
}

void ring_pages_commit(struct ring_pages *pages, struct trace_output *out, u64_vec *superseded)
{
    DEFER(vec_deinit) page_entry_vec list = {0};
    page_table_list(&pages->next, &list);
    for (size_t i = 0, count; i < list.count; i += count) {
        const struct page_entry *run = &list.items[i];
        for (count = 1; i + count < list.count &&
                        run[count].address == run->address + count * GUEST_PAGE &&
                        run[count].value == run->value + count;)
            count++;
        trace_output_record(out, RECORD_STORED,
                            FIELDS(run->address, count * GUEST_PAGE, (run->value - 1) * GUEST_PAGE),
                            NULL, 0);
    }
    list.count = 0;
    page_table_list(&pages->last, &list);
    vec_each (page, &list)
        if (page_table_get(&pages->next, page->address) != page->value)
            vec_push(superseded, page->value - 1);
    page_table_deinit(&pages->last);
    pages->last = pages->next;
    pages->next = (struct page_table){0};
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
