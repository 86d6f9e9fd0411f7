// hindcast leak TRACE.
#include "cli/leak.h"

#include <sys/stat.h>

#include "cli/evidence.h"
#include "format/trace.h"
#include "report/unreleased.h"

static bool takes(const struct leak_request *request)
{
    const char *path = request->targets[0];
    struct stat status;
    int64_t pid;
    if (request->target_count != 1 || target_names_process(path, &pid) || stat(path, &status) ||
        !S_ISREG(status.st_mode))
        return false;
    DEFER(mapped_file_close) struct mapped_file file = {0};
    SCOPED(error_free) struct error *err = mapped_file_open(path, &file);
    return !err && trace_recognise(file.data, file.size);
}

static struct error *run(struct leak_request *request, bool *found_leak)
{
    if (request->baseline)
        return error_remedy(error_new("--baseline compares rates of growth, which a trace lacks"),
                            "run `hindcast leak` on each trace");
    DEFER(evidence_close) struct evidence evidence = {.target_options.starts_at_beginning = true};
    evidence.target_options.sysroot = request->source.target.sysroot;
    vec_each (folder, &request->symbol_folders)
        vec_push(&evidence.symbol_options.folders, *folder);
    TRY(evidence_open(&evidence, request->targets[0]));
    DEFER(unreleased_deinit) struct unreleased unreleased = {0};
    TRY(unreleased_find(evidence.target, &evidence.symbol_options, &unreleased));
    *found_leak = unreleased.verdict >= RELEASE_MEMORY_LEAK;
    struct output *output = &request->output;
    if (!output->json) {
        unreleased_text(&output->text, &unreleased, request->targets[0]);
        return NULL;
    }
    struct json json = json_begin_document(output->text.stream);
    unreleased_json(&json, &unreleased);
    json_end_document(&json);
    return NULL;
}

static const struct leak_handler handler = {takes, run};
REGISTER(leak_handlers, handler);
