// Small steps through the text of a command.
#pragma once

#include <ctype.h>
#include <string.h>

#include "base/common.h"

static inline const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static inline bool is_word_letter(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_';
}

// Whether the `length` bytes at `text` are `word`, in any case.
static inline bool word_is(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && strncasecmp(text, word, length) == 0;
}

// Moves past `word` and the spaces after it, if it comes next. Case is ignored.
static inline bool take_word(const char **cursor, const char *word)
{
    const char *text = skip_spaces(*cursor);
    size_t length = strlen(word);
    if (strncasecmp(text, word, length) != 0 ||
        (is_word_letter(word[length - 1]) && is_word_letter(text[length])))
        return false;
    *cursor = skip_spaces(text + length);
    return true;
}
