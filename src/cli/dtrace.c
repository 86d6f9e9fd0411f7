// hindcast dtrace: runs D scripts for the lockstat provider.
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "cli/flags.h"
#include "locks/d/subject.h"
#include "report/dtrace.h"

// A flag that gives D text. -P and -m name the leading fields of a description.
struct input_flag {
    char letter;
    string_vec texts;
};

struct request {
    struct input_flag inputs[4];
    string_vec commands, pids, settings;
    const char *output, *buffer_size;
    bool list, verbose, compile_only, version, preprocess, flow_indent, destructive;
};

// One script or clause, and which of the program's clauses came from it.
struct input {
    const char *text;
    char letter;
    size_t position; // on the command line
    size_t first_clause, end_clause;
};

typedef VEC(struct input) input_vec;

static volatile sig_atomic_t interrupted;

static void request_deinit(struct request *request)
{
    for (size_t i = 0; i < COUNT_OF(request->inputs); i++)
        vec_deinit(&request->inputs[i].texts);
    vec_deinit(&request->commands);
    vec_deinit(&request->pids);
    vec_deinit(&request->settings);
}

// Lines that scripts expect from DTrace, so they begin with its name.
PRINTF_LIKE(1, 2) static void notify(const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer message = {0};
    BUFFER_FORMAT_ARGUMENTS(&message, format);
    struct text text = text_on(stderr);
    fflush(stdout);
    text_print(&text, "dtrace: %s\n", buffer_text(&message));
}

static void report_fault(void *context, const struct d_record *record)
{
    const struct d_program *program = ((struct dtrace_printer *)context)->program;
    const struct d_probe *probe = &program->probes.items[record->probe];
    char what[64] = "divide-by-zero";
    if (record->fault == D_FAULT_ADDRESS)
        snprintf(what, sizeof what, "invalid address (0x%" PRIx64 ")", record->address);
    notify("error on probe ID %u (%s:%s::%s): %s at %s: line %u, column %u", record->probe + 1,
           probe->provider, probe->module, probe->name, what,
           program->clauses.items[record->clause]->place.source, record->line, record->column);
}

static void report_drops(void *context, enum d_drop kind, uint64_t count)
{
    static const struct {
        const char *noun, *reason;
    } kinds[D_DROP_KINDS] = {
        [D_DROP_RECORD] = {"drop", "the buffer was full; raise -x bufsize, or aggregate"},
        [D_DROP_AGGREGATION] = {"aggregation drop", "too many keys; raise -x aggsize"},
        [D_DROP_VARIABLE] = {"dynamic variable drop",
                             "assign 0 to free them, or raise -x dynvarsize"},
        [D_DROP_WAIT] = {"wait drop", "too many waits at once"},
        [D_DROP_NESTED] = {"nested event drop", "a lock was used while a probe ran on that CPU"},
    };
    (void)context;
    notify("%" PRIu64 " %s%s (%s)", count, kinds[kind].noun, plural(count), kinds[kind].reason);
}

static int compare_inputs(const void *a, const void *b)
{
    return COMPARE(((const struct input *)a)->position, ((const struct input *)b)->position);
}

// Clauses run in the order of the command line, whichever flags gave them.
static void order_inputs(const struct request *request, char *const *words, input_vec *inputs)
{
    for (const struct input_flag *flag = request->inputs;
         flag < request->inputs + COUNT_OF(request->inputs); flag++) {
        vec_each (text, &flag->texts) {
            size_t position = 0;
            while (words[position] && strchr(words[position], '\0') != strchr(*text, '\0'))
                position++;
            vec_push(inputs, (struct input){*text, flag->letter, position, 0, 0});
        }
    }
    vec_sort(inputs, compare_inputs);
}

static struct error *parse_input(struct d_program *program, const struct input *input)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    if (input->letter == 's') {
        program->script_name = input->text;
        DEFER(mapped_file_close) struct mapped_file file = {0};
        TRY(mapped_file_open(input->text, &file));
        return d_parse(program, input->text, file.data, file.size);
    }
    size_t length = input->letter == 'n' ? 0 : strcspn(input->text, " \t\n/{");
    const char *rest = input->letter == 'P' ? ":::" : input->letter == 'm' ? "::" : "";
    buffer_printf(&text, "%.*s%s%s", (int)length, input->text, rest, input->text + length);
    return d_parse(program, arena_printf(&program->arena, "-%c", input->letter), buffer_text(&text),
                   text.size);
}

static struct error *compile(struct d_program *program, input_vec *inputs)
{
    vec_each (input, inputs) {
        input->first_clause = program->clauses.count;
        TRY(parse_input(program, input));
        input->end_clause = program->clauses.count;
    }
    return d_check(program);
}

static void report_matches(const struct d_program *program, const struct input *input)
{
    int count = 0;
    for (size_t i = input->first_clause; i < input->end_clause; i++)
        count += __builtin_popcountll(program->clauses.items[i]->probes);
    bool is_script = input->letter == 's';
    notify("%s '%.*s' matched %d probe%s", is_script ? "script" : "description",
           (int)strcspn(input->text, is_script ? "" : "{/"), input->text, count, plural(count));
}

static void note_signal(int number)
{
    if (number != SIGCHLD)
        interrupted = true;
}

// The signals stay blocked but while we sleep, so that none is missed and no write is cut short.
static void catch_signals(sigset_t *while_asleep)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGCHLD};
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction before;
        sigaction(numbers[i], NULL, &before);
        if (numbers[i] == SIGHUP && before.sa_handler == SIG_IGN) // nohup
            continue;
        sigaction(numbers[i], &(struct sigaction){.sa_handler = note_signal}, NULL);
        sigaddset(&caught, numbers[i]);
    }
    sigprocmask(SIG_BLOCK, &caught, while_asleep);
}

static void consume(struct d_session *session, struct d_program *program, struct d_subject *subject,
                    const sigset_t *while_asleep)
{
    while (!interrupted && !d_session_exited(session) && !ferror(stdout)) {
        if (d_subject_has_ended(subject, program)) {
            if (!program->options.quiet)
                notify("pid %d has exited", subject->pid);
            return;
        }
        uint64_t ns = d_session_work(session);
        fflush(stdout);
        ppoll(NULL, 0, &(struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)},
              while_asleep);
    }
}

static struct error *trace(struct d_program *program, const input_vec *inputs,
                           struct d_subject *subject, int *status)
{
    struct text text = text_on(stdout);
    struct dtrace_printer printer = {.text = &text, .program = program};
    struct d_listener listener = {dtrace_begin_record,
                                  dtrace_end_record,
                                  dtrace_print_values,
                                  dtrace_print_table,
                                  report_fault,
                                  report_drops,
                                  &printer};
    SCOPED(d_session_close) struct d_session *session = NULL;
    SCOPED(error_free) struct error *warning = NULL;
    sigset_t while_asleep;
    TRY(d_session_open(program, listener, &session, &warning));
    catch_signals(&while_asleep);
    if (warning)
        notify("%s", warning->message);
    vec_each (input, inputs)
        if (!program->options.quiet)
            report_matches(program, input);
    d_session_begin(session);
    fflush(stdout);
    if (!d_session_exited(session))
        TRY(d_subject_start(subject, program));
    consume(session, program, subject, &while_asleep);
    if (interrupted && isatty(STDOUT_FILENO))
        text_print(&text, "\n"); // after the terminal's ^C
    d_session_end(session);
    text_print(&text, "\n");
    d_session_print_rest(session);
    fflush(stdout); // detaching can take a while
    *status = d_session_status(session);
    return NULL;
}

static void list(const struct d_program *program, bool verbose)
{
    struct text text = text_on(stdout);
    dtrace_list_heading(&text);
    dtrace_list_probes(&text, &program->probes,
                       program->clauses.count ? d_program_probes(program) : UINT64_MAX, verbose);
}

static struct error *apply_settings(const struct request *request, struct d_program *program)
{
    vec_each (setting, &request->settings)
        TRY(d_options_set(&program->options, *setting));
    if (request->buffer_size)
        TRY(d_options_set(&program->options,
                          arena_printf(&program->arena, "bufsize=%s", request->buffer_size)));
    return NULL;
}

// As in DTrace, the file is appended to. A command of -c keeps the old standard output.
static struct error *redirect_output(const char *path)
{
    SCOPED(close) int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return fd < 0 || dup2(fd, STDOUT_FILENO) < 0 ? error_errno("%s", path) : NULL;
}

static struct error *serve(const struct request *request, struct d_program *program,
                           input_vec *inputs, uint64_t pid, int *status)
{
    DEFER(d_subject_close) struct d_subject subject = {0};
    if (request->commands.count)
        TRY(d_subject_prepare(&subject, &program->arena, request->commands.items[0]));
    if (request->pids.count)
        TRY(d_subject_find(&subject, pid));
    program->target = subject.pid;
    if (inputs->count)
        TRY(compile(program, inputs));
    if (request->output)
        TRY(redirect_output(request->output));
    if (request->list)
        list(program, request->verbose);
    else if (!request->compile_only)
        TRY(trace(program, inputs, &subject, status));
    return fflush(stdout) || ferror(stdout) ? error_new("cannot write the output") : NULL;
}

static const char *find_misuse(const struct request *request, size_t input_count, uint64_t *pid)
{
    if (request->preprocess)
        return "-C, the C preprocessor, is not supported";
    if (request->flow_indent)
        return "-F, flow indentation, is not supported";
    if (!input_count && !request->list)
        return "name a script with -s, or give a clause with -n";
    if (request->verbose && !request->list)
        return "-v is supported only with -l";
    if (request->commands.count + request->pids.count > 1)
        return "only one -c or -p is supported";
    if (request->pids.count && !string_to_u64(request->pids.items[0], pid))
        return "-p needs a process id";
    return NULL;
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(request_deinit)
    struct request request = {
        .inputs = {{.letter = 's'}, {.letter = 'n'}, {.letter = 'P'}, {.letter = 'm'}}};
    DEFER(d_program_deinit) struct d_program program;
    d_program_init(&program);
    const struct flag flags[] = {
        {NULL, 's', .value = "FILE", .help = "run the D script in FILE",
         .list = &request.inputs[0].texts},
        {NULL, 'n', .value = "CLAUSE", .help = "run this D, or with -l list these probes",
         .list = &request.inputs[1].texts},
        {NULL, 'P', .value = "PROVIDER", .help = "as -n, for all probes of a provider",
         .list = &request.inputs[2].texts},
        {NULL, 'm', .value = "MODULE", .help = "as -n, for all probes of a module",
         .list = &request.inputs[3].texts},
        {NULL, 'c', .value = "COMMAND", .help = "run COMMAND as $target, until it ends",
         .list = &request.commands},
        {NULL, 'p', .value = "PID", .help = "take PID as $target, until it ends",
         .list = &request.pids},
        {NULL, 'q', .help = "print only what the script prints", .on = &program.options.quiet},
        {NULL, 'l', .help = "list probes instead of enabling them", .on = &request.list},
        {NULL, 'v', .help = "with -l: add stability and argument types", .on = &request.verbose},
        {NULL, 'e', .help = "check the script and exit", .on = &request.compile_only},
        {NULL, 'x', .value = "OPTION[=VALUE]", .help = "set an option, as #pragma D option does",
         .list = &request.settings},
        {NULL, 'b', .value = "SIZE", .help = "the size of the trace buffer",
         .text = &request.buffer_size},
        {NULL, 'o', .value = "FILE", .help = "append the output to FILE", .text = &request.output},
        {NULL, 'Z', .help = "permit descriptions that match no probe",
         .on = &program.options.unmatched_probes},
        {NULL, 'V', .help = "show the version", .on = &request.version},
        {NULL, 'w', .on = &request.destructive}, // permits actions that are refused anyway
        {NULL, 'C', .on = &request.preprocess},
        {NULL, 'F', .on = &request.flow_indent},
        {0},
    };
    char **words = arena_copy(&program.arena, argv, (argc + 1) * sizeof *argv); // argv is reused
    struct operands operands = {.most = SIZE_MAX};
    flags_parse(command, flags, argc, argv, &operands);
    if (request.version)
        return puts("dtrace: hindcast " HINDCAST_VERSION) < 0;
    program.arguments = operands.items;
    program.argument_count = operands.count;
    DEFER(vec_deinit) input_vec inputs = {0};
    order_inputs(&request, words, &inputs);
    uint64_t pid = 0;
    SCOPED(error_free) struct error *bad_setting = apply_settings(&request, &program);
    const char *misuse =
        bad_setting ? bad_setting->message : find_misuse(&request, inputs.count, &pid);
    if (misuse)
        return command_misused(command, "%s", misuse);
    int status = EXIT_DONE;
    struct error *err = serve(&request, &program, &inputs, pid, &status);
    return err ? command_finish(err) : status;
}

static const struct command dtrace_command = {
    .name = "dtrace",
    .group = GROUP_LOCKS,
    .summary = "Run D scripts for the lockstat provider",
    .usage = "[-q] [-c COMMAND | -p PID] {-s FILE | -n CLAUSE}... [ARGUMENTS]\n"
             "-l [-v] [-n DESCRIPTION]",
    .examples = "hindcast dtrace -n 'lockstat:::adaptive-block { @[stack(5)] = sum(arg1); }'\n"
                "hindcast dtrace -qs locks.d -c date\n"
                "hindcast dtrace -lv -n lockstat:::rw-spin\n",
    .answers_to_link = true,
    .run = run,
};
REGISTER(commands, dtrace_command);
