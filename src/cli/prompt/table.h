// Finds the registered prompt commands by name.
#pragma once

#include "cli/prompt/session.h"

struct prompt_name {
    const char *name;
    const struct prompt_command *command;
};

// Every name of every command, sorted. They last as long as the program.
const struct prompt_name *prompt_names(size_t *count);

struct prompt_match {
    const struct prompt_name *entry; // NULL if there is no such command
    const char *modifiers;           // where they start in the text
    const char *arguments;           // where they end
};

// The command that `text` begins with.
struct prompt_match prompt_find(const char *text);

// The error for a text that begins with no command, with a guess at what was meant.
MUST_USE struct error *prompt_unknown(const char *text);
