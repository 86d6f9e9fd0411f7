// Bytes from a target as text that can neither steer a terminal nor pass for a line of ours.
#pragma once

#include "base/buffer.h"

// Whether a character would control a terminal, or end or reorder a line. A tab does none of these.
bool inert_is_control(uint32_t code);

// Appends the bytes, with each byte of a control character or of broken UTF-8 written as \xNN.
void inert_append(struct buffer *out, const char *bytes, size_t size);

// The same for formatted text. Only a line feed in the format itself ends a line.
void inert_printf(struct buffer *out, const char *format, ...) PRINTF_LIKE(2, 3);
void inert_vprintf(struct buffer *out, const char *format, va_list args) PRINTF_LIKE(2, 0);
