#include "base/arena.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

enum {
    BLOCK_SIZE = 64 * 1024,
    ALIGNMENT = 16,
};

struct arena_block {
    struct arena_block *older;
    _Alignas(ALIGNMENT) char data[];
};

void arena_deinit(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->older;
        free(block);
    }
    *arena = (struct arena){0};
}

static char *add_block(struct arena *arena, size_t size)
{
    struct arena_block *block = xcalloc(1, sizeof *block + size);
    block->older = arena->blocks;
    arena->blocks = block;
    return block->data;
}

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    size_t total;
    ASSERT(!__builtin_mul_overflow(count, size, &total) && total < SIZE_MAX / 2);
#ifdef HINDCAST_SANITIZE // which sees an overrun only at the end of a block
    return add_block(arena, total);
#endif
    total = ALIGN_UP(total ? total : 1, ALIGNMENT);
    if (total > BLOCK_SIZE / 4)
        return add_block(arena, total);
    if (total > arena->left) {
        arena->next = add_block(arena, BLOCK_SIZE);
        arena->left = BLOCK_SIZE;
    }
    void *memory = arena->next;
    arena->next += total;
    arena->left -= total;
    return memory;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    void *copy = arena_alloc(arena, size, 1);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, text, strlen(text) + 1) : NULL;
}

char *arena_strndup(struct arena *arena, const char *text, size_t length)
{
    length = strnlen(text, length);
    return memcpy(arena_alloc(arena, length + 1, 1), text, length);
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    BUFFER_FORMAT_ARGUMENTS(&text, format);
    return arena_strdup(arena, buffer_text(&text));
}
