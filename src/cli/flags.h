// Command-line flags as a table, which also yields the command's --help.
// Not getopt_long: that accepts abbreviations, which a later flag would break.
#pragma once

#include "base/vec.h"
#include "cli/command.h"

// Give exactly one destination. A flag that is absent leaves it as it was.
struct flag {
    const char *name;    // "--output"; NULL if there is only a letter
    char letter;         // 'o', or 0
    const char *alias;   // another tool's spelling, in any case: "-out"; or NULL
    const char *value;   // the value's name in the help: "FILE"
    const char *help;    // NULL hides the flag
    const char *form_of; // a switch that this one turns on too, and cannot be given with; or NULL
    bool *on;
    const char **text;
    uint64_t *number;
    double *seconds;
    string_vec *list; // repeatable; the caller releases it
};

struct operands {
    size_t least, most; // how many are allowed
    bool ends_flags;    // the first one is a program, and what follows is its own
    // Results. `items` points into argv and ends with NULL.
    char **items;
    size_t count;
    bool after_dashes; // there was a "--"
};

// `flags` ends with an empty entry. Exits on --help and on wrong usage.
void flags_parse(const struct command *command, const struct flag *flags, int argc, char **argv,
                 struct operands *operands);
