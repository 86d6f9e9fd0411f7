#include "kernel/list.h"

enum {
    MOST_ENTRIES = 1 << 22, // the kernel's own limit on tasks
};

uint64_t list_next(struct kernel *kernel, uint64_t link)
{
    return kernel_get(kernel, link, "list_head", "next");
}

uint64_t list_previous(struct kernel *kernel, uint64_t link)
{
    return kernel_get(kernel, link, "list_head", "prev");
}

static bool walk(struct kernel *kernel, uint64_t head, bool forward, struct map *seen,
                 uint64_t offset, u64_vec *out)
{
    bool whole = true;
    for (uint64_t link = head; seen->count < MOST_ENTRIES;) {
        uint64_t next = (forward ? list_next : list_previous)(kernel, link);
        uint64_t back = (forward ? list_previous : list_next)(kernel, next);
        whole &= back == link;
        if (next == head)
            return whole;
        if (!is_kernel_pointer(next) || next % 8 || !back || map_slot(seen, next)->number++)
            return false;
        vec_push(out, next - offset);
        link = next;
    }
    return false;
}

bool list_entries(struct kernel *kernel, uint64_t head, uint64_t offset, u64_vec *out)
{
    DEFER(map_deinit) struct map seen = {0};
    if (walk(kernel, head, true, &seen, offset, out))
        return true;
    DEFER(map_deinit) struct map seen_backward = {0};
    DEFER(vec_deinit) u64_vec backward = {0};
    walk(kernel, head, false, &seen_backward, 0, &backward);
    for (size_t i = backward.count; i-- > 0;)
        if (!map_find(&seen, backward.items[i]))
            vec_push(out, backward.items[i] - offset);
    return false;
}
