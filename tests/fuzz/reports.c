#include "fuzz/reports.h"

#include "cli/prompt/session.h"
#include "format/trace.h"
#include "format/zstd_file.h"
#include "report/heap.h"
#include "report/leak.h"
#include "report/tasks.h"

enum {
    RUNS_FOR_ONE_RULES = 1000 // they are slow to make, but remember every frame's name
};

bool fuzz_open(struct evidence *evidence, const uint8_t *data, size_t size)
{
    if (trace_recognise(data, size) || zstd_file_recognise(&(struct mapped_file){data, size}))
        return false;
    fuzz_offer("input", data, size);
    return fuzz_ok(evidence_open(evidence, "input"));
}

bool fuzz_open_core(struct evidence *evidence, const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size), core = fuzz_part(&input);
    fuzz_offer_part("program", &input);
    fuzz_offer_part("perf-*.map", &input);
    return fuzz_open(evidence, core.data, core.size);
}

void fuzz_run_commands(struct evidence *evidence, const char *lines)
{
    DEFER(session_deinit) struct session session;
    session_init(&session, evidence, "input");
    SCOPED(free) char *copy = xstrdup(lines);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));)
        fuzz_ok(session_execute(&session, line, fuzz_text()));
}

void fuzz_report_why(struct evidence *evidence)
{
    static struct rules *rules;
    static unsigned runs;
    if (runs++ % RUNS_FOR_ONE_RULES == 0) {
        rules_destroy(rules);
        rules = rules_create();
    }
    SCOPED(triage_destroy)
    struct triage *triage = triage_create(evidence->target, evidence->symbols, evidence->unwinder,
                                          &(struct triage_options){.rules = rules});
    struct threads_layout layout = threads_text_layout(triage, false);
    threads_text_findings(fuzz_text(), &layout);
    threads_text_rest(fuzz_text(), &layout);
    struct json json = fuzz_json_begin();
    struct tasks_view view = {triage, kernel_dump_of(evidence->target)};
    if (view.dump) {
        tasks_text(fuzz_text(), &view);
        tasks_text_log(fuzz_text(), view.dump);
        tasks_json(&json, &view, true);
    } else {
        threads_json(&json, triage, NULL);
    }
    fuzz_json_end(&json);
}

void fuzz_report_heap(const struct graph *graph)
{
    DEFER(census_deinit) struct census census = {0};
    census_take(graph, &(struct census_options){.retained = !graph->totals_only}, &census);
    census_text(fuzz_text(), &census, 5, true);
    struct json json = fuzz_json_begin();
    census_json(&json, &census);
    fuzz_json_end(&json);
}

void fuzz_report_leak(struct leak *leak, struct baseline *baseline)
{
    leak->subject = "input";
    leak->method = "fuzzing";
    leak_judge(leak, &dotnet_dialect);
    if (baseline)
        baseline_compare(baseline, leak);
    leak_text(fuzz_text(), leak, baseline);
    struct json json = fuzz_json_begin();
    leak_json(&json, leak, baseline);
    fuzz_json_end(&json);
}
