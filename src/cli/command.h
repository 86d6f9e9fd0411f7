// A command is one file that registers a struct command. Only this layer prints or exits.
#pragma once

#include "base/error.h"
#include "base/registry.h"

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_FINDING = 3,       // with --fail-on-finding
    EXIT_OWN_FAILURE = 125, // of `record` and `replay`, which otherwise exit as the program did
};

// The sections of `hindcast --help`.
enum command_group {
    GROUP_DIAGNOSE,
    GROUP_TIME_TRAVEL,
    GROUP_MEMORY,
    GROUP_LOCKS,
    GROUP_OTHER,
    GROUP_COUNT,
};

struct command {
    const char *name;
    enum command_group group;
    const char *summary;  // one line
    const char *usage;    // what follows the name; one line for each form
    const char *examples; // whole lines, not indented
    bool answers_to_link; // also runs when the binary is called by this name
    int (*run)(const struct command *command, int argc, char **argv); // argv[0] is the name
};

DECLARE_REGISTRY(commands, struct command);

// Prints the cause and the remedy, frees the error and returns EXIT_FAILED.
// For NULL, returns EXIT_DONE.
int command_finish(struct error *err);
// Prints the problem with the command's usage and returns EXIT_USAGE.
int command_misused(const struct command *command, const char *format, ...) PRINTF_LIKE(2, 3);
// Progress and warnings: one line on standard error.
void command_say(const char *format, ...) PRINTF_LIKE(1, 2);
void command_print_usage(const struct command *command, bool to_stderr);
