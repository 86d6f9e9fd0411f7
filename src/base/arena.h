// Memory for data that dies together. All zeroes is an empty arena.
#pragma once

#include "base/common.h"

struct arena {
    struct arena_block *blocks;
    char *next;
    size_t left;
};

void arena_deinit(struct arena *arena);
void *arena_alloc(struct arena *arena, size_t count, size_t size); // zeroed, 16-byte aligned
#define ARENA_NEW(arena, type) ((type *)arena_alloc(arena, 1, sizeof(type)))
void *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_strdup(struct arena *arena, const char *text); // passes NULL through
char *arena_strndup(struct arena *arena, const char *text, size_t length);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
