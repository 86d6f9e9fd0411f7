#include "cli/command.h"

#include <string.h>

#include "base/buffer.h"
#include "report/text.h"

void command_say(const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer message = {0};
    BUFFER_FORMAT_ARGUMENTS(&message, format);
    struct text text = text_on(stderr);
    fflush(stdout);
    text_print(&text, "hindcast: %s\n", buffer_text(&message));
}

int command_finish(struct error *err)
{
    if (!err)
        return EXIT_DONE;
    struct text text = text_on(stderr);
    fflush(stdout);
    text_error(&text, "hindcast: ", err);
    error_free(err);
    return EXIT_FAILED;
}

void command_print_usage(const struct command *command, bool to_stderr)
{
    const char *lead = "usage:", *form = command->usage;
    do {
        int length = (int)strcspn(form, "\n");
        fprintf(to_stderr ? stderr : stdout, "%6s hindcast %s %.*s\n", lead, command->name, length,
                form);
        form += length + (form[length] == '\n');
        lead = "";
    } while (*form);
}

int command_misused(const struct command *command, const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer message = {0};
    BUFFER_FORMAT_ARGUMENTS(&message, format);
    command_say("%s", buffer_text(&message));
    command_print_usage(command, true);
    fprintf(stderr, "See `hindcast %s --help`.\n", command->name);
    return EXIT_USAGE;
}
