// hindcast debug: feeds the prompt's commands from -c, a pipe or a terminal.
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/decode.h"
#include "base/strings.h"
#include "cli/output.h"
#include "cli/prompt/editor.h"
#include "cli/prompt/table.h"
#include "cli/prompt/words.h"

enum {
    LARGEST_PIECE = 16 << 20
};

struct console {
    struct session session;
    struct output output;
    size_t notes_shown;
    uint64_t notes_generation;
    bool failed;
};

// Symbols are loaded on first need, so any command may bring new notes.
static void say_new_notes(struct console *console)
{
    const struct session *session = &console->session;
    const string_vec *notes = &session->evidence->target->notes;
    if (console->notes_generation != session->generation && session->evidence->target->paused_ns)
        console->notes_shown = 0; // a new snapshot has notes of its own
    console->notes_generation = session->generation;
    for (; console->notes_shown < notes->count; console->notes_shown++)
        command_say("note: %s", notes->items[console->notes_shown]);
}

static void run_line(struct console *console, const char *line)
{
    struct error *err = session_execute(&console->session, line, &console->output.text);
    fflush(console->output.text.stream);
    say_new_notes(console);
    console->failed |= err != NULL;
    command_finish(err);
}

static void run_saved_text(struct console *console, const void *data, size_t size)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    decode_text(data, size, &text);
    char *rest = text.data;
    for (const char *line; text.size && (line = decode_next_line(&rest));)
        run_line(console, line);
}

// A pipe's writer may wait for each answer, so a piece is a line. But UTF-16 is read to its end.
static bool read_piece(struct buffer *piece)
{
    buffer_truncate(piece, 0);
    bool is_wide = false;
    for (int byte; piece->size <= LARGEST_PIECE && (byte = getchar()) != EOF;) {
        buffer_putc(piece, (char)byte);
        is_wide |= !byte || (piece->size == 1 && byte >= 0xfe);
        if (byte == '\n' && !is_wide)
            break;
    }
    return piece->size;
}

static struct error *run_standard_input(struct console *console)
{
    DEFER(buffer_deinit) struct buffer piece = {0};
    while (!console->session.quit && read_piece(&piece)) {
        if (!decode_is_text(piece.data, piece.size))
            return error_remedy(error_new("standard input is not text"),
                                "give it commands, one line at a time");
        if (piece.size > LARGEST_PIECE)
            return error_remedy(
                error_new("standard input has a line, or UTF-16 text, of over %d MB",
                          LARGEST_PIECE >> 20),
                "give it commands in UTF-8, one line at a time");
        run_saved_text(console, piece.data, piece.size);
    }
    return NULL;
}

static void greet(struct console *console, FILE *screen)
{
    const struct target *target = console->session.evidence->target;
    struct text text = text_on(screen);
    text_styled(&text, TEXT_STRONG, "%s", target->kind);
    if (target->pid)
        text_styled(&text, TEXT_STRONG, " %" PRId64, target->pid);
    if (target->command)
        text_print(&text, " (%s)", target->command);
    text_print(&text, ", %s thread%s\n", text_count(target->threads.count).string,
               plural(target->threads.count));
    if (target->crash.happened && target->crash.name)
        text_styled(&text, TEXT_ALARM, "It crashed with %s.\n", target->crash.name);
    if (target->paused_ns)
        text_print(&text, "The process runs on. Its stacks and registers are a snapshot; "
                          "`.refresh` takes a new one.\n");
    text_print(&text, "`!analyze` looks for the cause, `help` lists the commands, `q` leaves.\n");
    say_new_notes(console);
}

static void on_interrupt(int signal_number)
{
    (void)signal_number;
    session_set_interrupted(true);
}

// What an empty line runs after this one.
static const char *repetition_of(const char *line)
{
    const struct prompt_name *entry = prompt_find(line).entry;
    return entry && entry->command->repeats && !strchr(line, ';') ? entry->name : "";
}

static struct error *converse(struct console *console)
{
    FILE *screen = isatty(STDOUT_FILENO) ? stdout : stderr;
    SCOPED(editor_destroy) struct editor *editor = editor_create(&console->session, screen);
    if (!editor)
        return error_remedy(error_new("cannot set up the terminal"), "give the commands with -c");
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART},
              NULL);
    greet(console, screen);
    const char *line, *repetition = "";
    while (!console->session.quit && (line = editor_read(editor))) {
        line = *skip_spaces(line) ? skip_spaces(line) : repetition;
        session_set_interrupted(false);
        console->failed = false;
        run_line(console, line);
        session_set_interrupted(false);
        repetition = console->failed ? "" : repetition_of(line);
    }
    console->failed = false; // a person has seen the errors; the status is for scripts
    return NULL;
}

static struct error *debug(struct console *console, struct evidence *evidence, const char *name,
                           const string_vec *lines)
{
    TRY(output_open(&console->output));
    TRY(evidence_open(evidence, name));
    if (!lines->count && string_equal(name, "-") &&
        !(isatty(STDERR_FILENO) && freopen("/dev/tty", "r", stdin)))
        return error_remedy(error_new("standard input holds the target, and there is no terminal"),
                            "give the commands with -c");
    session_init(&console->session, evidence, name);
    if (lines->count) {
        vec_each (line, lines)
            run_line(console, *line);
    } else if (isatty(STDIN_FILENO)) {
        TRY(converse(console));
    } else {
        TRY(run_standard_input(console));
    }
    return output_commit(&console->output);
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(evidence_close) struct evidence evidence = {0};
    DEFER(vec_deinit) string_vec lines = {0};
    struct console console = {0};
    const struct flag flags[] = {
        {"--command", 'c', .value = "COMMAND", .help = "run COMMAND and exit; may be repeated",
         .list = &lines},
        {"--output", 'o', .value = "FILE", .help = "write the commands' output to FILE",
         .text = &console.output.path},
        {"--force", .help = "replace FILE if it exists", .on = &console.output.force},
        EVIDENCE_FLAGS(&evidence),
        DAC_FLAG(&evidence),
        KERNEL_FLAGS(&evidence),
        {0},
    };
    struct operands operands = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &operands);
    int status = command_finish(debug(&console, &evidence, operands.items[0], &lines));
    session_deinit(&console.session);
    output_close(&console.output);
    return console.failed ? EXIT_FAILED : status;
}

static const struct command debug_command = {
    .name = "debug",
    .group = GROUP_DIAGNOSE,
    .summary = "Explore a target at a prompt, with WinDbg's commands",
    .usage = "TARGET [-c COMMAND]...",
    .examples = "hindcast debug 4242\n"
                "hindcast debug core.4242 -c '~*k' -c '~3s; r; dps @rsp L10'\n",
    .run = run,
};
REGISTER(commands, debug_command);
