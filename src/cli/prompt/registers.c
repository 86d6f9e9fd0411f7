// r.
#include <inttypes.h>

#include "cli/prompt/layout.h"
#include "cli/prompt/names.h"
#include "cli/prompt/operand.h"
#include "cli/prompt/words.h"

static struct error *describe_next(struct session *session, const char **cursor,
                                   struct buffer *line)
{
    enum cpu cpu = session->evidence->target->cpu;
    const char *name = *cursor + (**cursor == '@');
    size_t length = strcspn(name, " \t,=");
    struct register_name found = {.bits = cpu_info(cpu)->pointer_size * 8};
    if (*name != '$' && !names_find_register(cpu, name, length, &found))
        return error_remedy(session_error_at(session, name, "no such register"), "`r` lists them");
    if (*skip_spaces(name + length) == '=')
        return session_error_at(session, name + length, "Hindcast never changes a target");
    SCOPED(free) char *operand = xasprintf("@%.*s", (int)length, name);
    const char *text = operand;
    uint64_t value;
    TRY(operand_take(session, &text, &value));
    buffer_printf(line, "%s%s=%0*" PRIx64, line->size ? " " : "", operand + 1, (int)found.bits / 4,
                  value);
    *cursor = name + length + strspn(name + length, " \t,");
    return NULL;
}

static struct error *run_registers(struct session *session, const struct prompt_call *call)
{
    const struct registers *registers;
    TRY(session_need_registers(session, &registers));
    if (!*call->arguments) {
        layout_registers(session, registers);
        layout_current_site(session);
        return NULL;
    }
    DEFER(buffer_deinit) struct buffer line = {0};
    for (const char *text = call->arguments; *text;)
        TRY(describe_next(session, &text, &line));
    text_print(session->out, "%s\n", buffer_text(&line));
    return NULL;
}

static const struct prompt_command registers_command = {
    .names = "r",
    .group = PROMPT_THREADS,
    .usage = "r [REGISTER, ...]",
    .summary = "show the thread's registers",
    .run = run_registers,
};
REGISTER(prompt_commands, registers_command);
