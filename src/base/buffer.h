// A growing run of bytes that is always followed by a NUL. All zeroes is an empty buffer.
#pragma once

#include <stdarg.h>

#include "base/common.h"

struct buffer {
    char *data;
    size_t size, capacity;
};

void buffer_deinit(struct buffer *buffer);
// Adds `size` bytes for the caller to fill. The pointer lasts until the buffer next grows.
void *buffer_extend(struct buffer *buffer, size_t size);
void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_puts(struct buffer *buffer, const char *text);
void buffer_putc(struct buffer *buffer, char byte);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_vprintf(struct buffer *buffer, const char *format, va_list args) PRINTF_LIKE(2, 0);
void buffer_truncate(struct buffer *buffer, size_t size);
const char *buffer_text(const struct buffer *buffer); // never NULL
char *buffer_take(struct buffer *buffer);             // the caller frees it; the buffer is empty

// Appends the enclosing function's own `format, ...`.
#define BUFFER_FORMAT_ARGUMENTS(buffer, format)                                                    \
    do {                                                                                           \
        va_list args_;                                                                             \
        va_start(args_, format);                                                                   \
        buffer_vprintf(buffer, format, args_);                                                     \
        va_end(args_);                                                                             \
    } while (0)
