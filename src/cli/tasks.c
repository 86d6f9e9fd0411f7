// `hindcast tasks`: the table and the stacks of a dumped kernel's tasks.
#include <inttypes.h>

#include "base/strings.h"
#include "cli/evidence.h"
#include "cli/output.h"
#include "report/tasks.h"

struct request {
    struct evidence evidence;
    struct output output;
    string_vec pid_texts;
    u64_vec pids;
    bool all, log, fail_on_finding, found;
};

static void request_deinit(struct request *request)
{
    evidence_close(&request->evidence);
    output_close(&request->output);
    vec_deinit(&request->pid_texts);
    vec_deinit(&request->pids);
}

static struct error *choose(const u64_vec *pids, const struct kernel_dump *dump, bool *chosen)
{
    vec_each (pid, pids) {
        bool exists = false;
        for (size_t i = 0; i < dump->tasks.count; i++)
            if (dump->tasks.items[i].pid == (int64_t)*pid)
                exists = chosen[i] = true;
        if (!exists)
            return error_remedy(error_new("no task has the pid %" PRIu64, *pid),
                                "leave out --pid to see the table");
    }
    return NULL;
}

static struct error *open_dump(struct evidence *evidence, const char *name)
{
    static const char remedy[] = "`tasks` reads a kernel's dump; use `hindcast threads` for this";
    int64_t pid;
    if (target_names_process(name, &pid))
        return error_remedy(error_new("%s is a process id", name), remedy);
    TRY(evidence_open(evidence, name));
    if (!kernel_dump_of(evidence->target))
        return error_remedy(
            error_new("%s: this %s is not a kernel's", name, evidence->target->kind), remedy);
    return NULL;
}

static struct error *report(struct request *request, const char *name)
{
    struct evidence *evidence = &request->evidence;
    struct text *text = &request->output.text;
    TRY(output_open(&request->output));
    TRY(open_dump(evidence, name));
    const struct kernel_dump *dump = kernel_dump_of(evidence->target);
    SCOPED(free)
    bool *chosen = request->pids.count ? xcalloc(dump->tasks.count + 1, sizeof *chosen) : NULL;
    TRY(choose(&request->pids, dump, chosen));
    SCOPED(rules_destroy) struct rules *rules = rules_create();
    SCOPED(triage_destroy)
    struct triage *triage = triage_create(evidence->target, evidence->symbols, evidence->unwinder,
                                          &(struct triage_options){.rules = rules});
    struct tasks_view view = {triage, dump, chosen, request->all};
    request->found = triage->findings.count > 0;
    if (request->output.json) {
        struct json json = json_begin_document(text->stream);
        tasks_json(&json, &view, request->log);
        json_end_document(&json);
    } else if (request->log) {
        if (!dump->log.count)
            return error_remedy(error_new("%s: no kernel log can be read from it", name),
                                "leave out --log to see the tasks");
        tasks_text_log(text, dump);
        vec_each (note, &evidence->target->notes)
            command_say("%s", *note);
    } else {
        tasks_text(text, &view);
    }
    return output_commit(&request->output);
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(request_deinit) struct request request = {0};
    struct kernel_options *options = &request.evidence.target_options.kernel;
    const struct flag flags[] = {
        {"--pid", 'p', .value = "PID", .help = "show only this task; may be repeated",
         .list = &request.pid_texts},
        {"--log", .help = "print the kernel log instead", .on = &request.log},
        {"--raw-stack", .help = "add each stack's words, annotated", .on = &options->raw_stacks},
        {"--all", .help = "show each stack by itself, alternatives whole, and all the log",
         .on = &request.all},
        {"--fail-on-finding", .help = "exit with status 3 if a problem is found",
         .on = &request.fail_on_finding},
        KERNEL_FLAGS(&request.evidence),
        {"--symbols", .value = "DIR", .help = "look for the vmlinux in DIR",
         .list = &request.evidence.symbol_options.folders},
        OUTPUT_FLAGS(&request.output),
        {0},
    };
    struct operands operands = {.least = 1, .most = SIZE_MAX};
    flags_parse(command, flags, argc, argv, &operands);
    vec_each (text, &request.pid_texts)
        if (!string_to_u64(*text, vec_push(&request.pids, 0)))
            return command_misused(command, "--pid takes a number, not %s", *text);
    for (size_t i = 1; i < operands.count; i++)
        vec_push(&options->pieces, operands.items[i]);
    options->expected = true;
    options->log_suffices = request.log;
    int status = command_finish(report(&request, operands.items[0]));
    return status == EXIT_DONE && request.found && request.fail_on_finding ? EXIT_FINDING : status;
}

static const struct command tasks = {
    .name = "tasks",
    .group = GROUP_DIAGNOSE,
    .summary = "List a kernel dump's tasks with their stacks, the running ones included",
    .usage = "DUMP... [OPTION...]",
    .examples =
        "hindcast tasks ram.bin\n"
        "hindcast tasks DDRCS0.BIN@0x80000000 DDRCS1.BIN@0x880000000 --pid 412 --raw-stack\n"
        "hindcast tasks vmcore --vmlinux vmlinux\n"
        "hindcast tasks pasted-trace32-view.txt\n",
    .run = run,
};
REGISTER(commands, tasks);
