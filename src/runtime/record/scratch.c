#include "runtime/record/runtime.h"

enum {
    SMALLEST_BLOCK = 256 * 1024,
    LARGEST_KEPT = 8 * 1024 * 1024,
};

struct scratch_block {
    struct scratch_block *older;
    size_t size, used;
};

void *scratch_take(struct thread *t, size_t size)
{
    size_t alignment = size >= 512 ? GUEST_PAGE : 16; // direct I/O needs whole sectors
    struct scratch_block *block = t->scratch;
    if (!block || ALIGN_UP(block->used, alignment) + size > block->size) {
        size_t total = MAX(page_up(size) + GUEST_PAGE, SMALLEST_BLOCK);
        block = own_memory(total, PROT_READ | PROT_WRITE);
        if (!block)
            return NULL;
        *block = (struct scratch_block){t->scratch, total, sizeof *block};
        t->scratch = block;
    }
    block->used = ALIGN_UP(block->used, alignment) + size;
    return (char *)block + block->used - size;
}

void scratch_release(struct thread *t, bool everything)
{
    struct scratch_block *block = t->scratch;
    t->scratch = NULL;
    for (struct scratch_block *older; block; block = older) {
        older = block->older;
        if (everything || t->scratch || block->size > LARGEST_KEPT) {
            SYS(munmap, block, block->size);
        } else {
            *block = (struct scratch_block){NULL, block->size, sizeof *block};
            t->scratch = block;
        }
    }
}
