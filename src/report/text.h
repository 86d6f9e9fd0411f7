// Text for people. Everything goes through here, so that bytes from a target can never reach
// a terminal as control codes, or begin a line.
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/stack.h"

struct text {
    FILE *stream;
    bool colour;
};

enum text_style {
    TEXT_PLAIN,
    TEXT_STRONG,
    TEXT_FAINT,
    TEXT_ALARM,
    TEXT_GOOD,
};

// Colour is on for a terminal, unless NO_COLOR is set.
struct text text_on(FILE *stream);

// Control characters and broken UTF-8 are written as \xNN. So is a line feed in an argument:
// only the format ends lines.
void text_print(struct text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_styled(struct text *text, enum text_style style, const char *format, ...)
    PRINTF_LIKE(3, 4);

// For lines that we or the user wrote, never a target: their line feeds are kept.
void text_own_lines(struct text *text, const char *lines);

// As error_describe(), with our own `lead` before its first line.
void text_error(struct text *text, const char *lead, const struct error *err);

// "module!function+0x1c at file.c:12", with a mark if it is inlined, stale or a guess. No newline.
void text_frame(struct text *text, const struct frame *frame);

// Quantities in the unit that suits them. Use as "%s", text_bytes(n).string.
struct quantity {
    char string[32];
};
struct quantity text_bytes(uint64_t bytes); // "1.5 MB", in powers of 1024
struct quantity text_duration(uint64_t ns); // "12.3 ms"
struct quantity text_count(uint64_t count); // "10,000"
