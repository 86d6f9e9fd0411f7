// `hindcast why` and `hindcast threads`. The first is the second with every other analysis added.
#include "cli/why.h"

#include <errno.h>
#include <string.h>

#include "cli/output.h"
#include "report/threads.h"

struct request {
    struct evidence evidence;
    struct output output;
    string_vec rule_files;
    struct why_options options;
    bool fail_on_finding;
};

static void request_deinit(struct request *request)
{
    evidence_close(&request->evidence);
    output_close(&request->output);
    vec_deinit(&request->rule_files);
}

struct section_result {
    const struct why_section *section;
    void *result;
};

typedef VEC(struct section_result) section_vec;

static void sections_deinit(section_vec *sections)
{
    vec_each (entry, sections)
        if (entry->result && entry->section->destroy)
            entry->section->destroy(entry->result);
    vec_deinit(sections);
}

static int compare_sections(const void *left, const void *right)
{
    const struct section_result *a = left, *b = right;
    return COMPARE(a->section->order, b->section->order);
}

static struct error *run_sections(struct evidence *evidence, struct triage *triage,
                                  section_vec *sections)
{
    registry_each (section, why_sections)
        vec_push(sections, (struct section_result){.section = section});
    vec_sort(sections, compare_sections);
    bool followed = false;
    vec_each (entry, sections) {
        SCOPED(error_free)
        struct error *err = entry->section->analyse(evidence, triage, &entry->result);
        followed |= entry->section->follows_value && entry->result;
        if (err && (err->number == EINTR || (entry->section->follows_value && evidence->value)))
            return TAKE(err);
        if (err)
            target_note(evidence->target, "%s: %s%s%s", entry->section->name, err->message,
                        err->remedy ? "; " : "", err->remedy ? err->remedy : "");
    }
    if (evidence->value && !followed)
        return error_remedy(
            error_new("--value needs a recording, and this is a %s", evidence->target->kind),
            "make one with `hindcast record`");
    return NULL;
}

static void write_json(FILE *stream, const struct triage *triage, const section_vec *sections)
{
    struct json json = json_begin_document(stream);
    threads_json(&json, triage, NULL);
    vec_each (entry, sections)
        if (entry->result)
            entry->section->write_json(&json, entry->result);
    json_end_document(&json);
}

static void write_text(struct text *text, bool all, const struct triage *triage,
                       const section_vec *sections)
{
    struct threads_layout layout = threads_text_layout(triage, all);
    threads_text_findings(text, &layout);
    vec_each (entry, sections)
        if (entry->result)
            entry->section->write_text(text, entry->result, all);
    threads_text_rest(text, &layout);
}

static void write_value_text(struct text *text, bool all, const section_vec *sections)
{
    vec_each (entry, sections)
        if (entry->section->follows_value)
            entry->section->write_text(text, entry->result, all);
}

struct error *why_print(struct evidence *evidence, struct rules *rules,
                        const struct why_options *options, struct text *text, bool *found)
{
    struct triage_options how = {
        .rules = rules,
        .watch_with = evidence->target_options.keep_stopped ? NULL : &evidence->symbol_options,
    };
    SCOPED(triage_destroy)
    struct triage *triage =
        triage_create(evidence->target, evidence->symbols, evidence->unwinder, &how);
    DEFER(sections_deinit) section_vec sections = {0};
    if (options->with_sections)
        TRY(run_sections(evidence, triage, &sections));
    if (options->json)
        write_json(text->stream, triage, &sections);
    else if (evidence->value)
        write_value_text(text, options->all, &sections);
    else
        write_text(text, options->all, triage, &sections);
    *found = triage->findings.count > 0;
    return NULL;
}

static struct error *open_evidence(struct request *request, const char *name)
{
    SCOPED(error_free) struct error *err = evidence_open(&request->evidence, name);
    if (err && request->options.with_sections && strstr(err->message, "not a kind of file"))
        TRY(why_open_heap_file(&request->evidence, name));
    return request->evidence.target ? NULL : TAKE(err);
}

static struct error *diagnose(struct request *request, const char *name, bool *found)
{
    SCOPED(rules_destroy) struct rules *rules = rules_create();
    vec_each (path, &request->rule_files)
        TRY(rules_add_file(rules, *path));
    TRY(output_open(&request->output));
    TRY(open_evidence(request, name));
    request->options.json = request->output.json;
    TRY(why_print(&request->evidence, rules, &request->options, &request->output.text, found));
    return output_commit(&request->output);
}

static int run(const struct command *command, int argc, char **argv, bool with_sections)
{
    DEFER(request_deinit) struct request request = {.options.with_sections = with_sections};
    const struct flag flags[] = {
        {"--all", .help = "show every thread and frame", .on = &request.options.all},
        {"--rules", .value = "FILE", .help = "add the idle rules in FILE",
         .list = &request.rule_files},
        {"--fail-on-finding", .help = "exit with status 3 if a problem is found",
         .on = &request.fail_on_finding},
        {"--value", .value = "PLACE",
         .help = with_sections
                     ? "in a recording, follow an address or a variable back to its origin"
                     : NULL,
         .text = &request.evidence.value},
        {"--thorough",
         .help =
             with_sections ? "in a recording, search for the cause however long it takes" : NULL,
         .on = &request.evidence.thorough},
        EVIDENCE_FLAGS(&request.evidence),
        DAC_FLAG(&request.evidence),
        KERNEL_FLAGS(&request.evidence),
        OUTPUT_FLAGS(&request.output),
        {0},
    };
    struct operands operands = {.least = 1, .most = 1};
    flags_parse(command, flags, argc, argv, &operands);
    bool found = false;
    int status = command_finish(diagnose(&request, operands.items[0], &found));
    return status == EXIT_DONE && found && request.fail_on_finding ? EXIT_FINDING : status;
}

static int run_why(const struct command *command, int argc, char **argv)
{
    return run(command, argc, argv, true);
}

static int run_threads(const struct command *command, int argc, char **argv)
{
    return run(command, argc, argv, false);
}

static const struct command why = {
    .name = "why",
    .group = GROUP_DIAGNOSE,
    .summary = "Run every analysis that applies and lead with the cause",
    .usage = "TARGET [OPTION...]",
    .examples = "hindcast why 4711\n"
                "hindcast why core.4711 --sysroot /mnt/image\n"
                "hindcast why pasted-stacks.txt\n"
                "hindcast why app.hct --value 'config->timeout'\n",
    .run = run_why,
};
REGISTER(commands, why);

static const struct command threads = {
    .name = "threads",
    .group = GROUP_DIAGNOSE,
    .summary = "Fold idle threads, group the rest and find wait chains",
    .usage = "TARGET [OPTION...]",
    .examples = "hindcast threads 4711 --rules our-pools.rules\n"
                "jstack 4711 | hindcast threads -\n",
    .run = run_threads,
};
REGISTER(commands, threads);
