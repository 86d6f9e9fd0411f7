// `hindcast heap` and `hindcast heap diff`.
#include "report/heap.h"

#include "base/strings.h"
#include "cli/heap_source.h"
#include "cli/output.h"

enum {
    DEFAULT_ROWS = 20
};

struct request {
    struct heap_options source;
    struct census_options census;
    struct output output;
    uint64_t rows;
    bool all, by_generation, with_garbage;
    struct census sides[DIFF_SIDES];
};

static void request_deinit(struct request *request)
{
    output_close(&request->output);
    for (size_t side = 0; side < DIFF_SIDES; side++)
        census_deinit(&request->sides[side]);
}

static struct error *take(const struct request *request, const char *name, struct census *out)
{
    DEFER(heap_source_close) struct heap_source source = {0};
    TRY(heap_source_open(name, &request->source, &source));
    DEFER(graph_deinit) struct graph graph = {0};
    graph.totals_only = !census_needs_objects(&request->census);
    TRY(heap_source_read(&source, &graph));
    census_take(&graph, &request->census, out);
    return NULL;
}

static void write_census(struct request *request)
{
    struct output *output = &request->output;
    if (!output->json) {
        census_text(&output->text, request->sides, request->rows, request->by_generation);
        return;
    }
    struct json json = json_begin_document(output->text.stream);
    census_json(&json, request->sides);
    json_end_document(&json);
}

static void write_diff(struct request *request, size_t count)
{
    struct output *output = &request->output;
    DEFER(diff_deinit) struct diff diff = {0};
    diff_compute(request->sides, count, &diff);
    if (!output->json) {
        diff_text(&output->text, &diff, request->rows);
        return;
    }
    struct json json = json_begin_document(output->text.stream);
    diff_json(&json, &diff);
    json_end_document(&json);
}

static struct error *analyse(struct request *request, char **names, size_t count)
{
    request->source.force = request->output.force;
    request->rows = request->all ? SIZE_MAX : request->rows;
    TRY(output_open(&request->output));
    for (size_t side = 0; side < count; side++)
        TRY(take(request, names[side], &request->sides[side]));
    if (count == 1)
        write_census(request);
    else
        write_diff(request, count);
    return output_commit(&request->output);
}

static int run(const struct command *command, int argc, char **argv)
{
    DEFER(request_deinit) struct request request = {.rows = DEFAULT_ROWS};
    struct census_options *census = &request.census;
    const struct flag flags[] = {
        {"--retained", .help = "add retained sizes, and root paths of the largest holders",
         .on = &census->retained},
        {"--live", .help = "leave garbage out, as diff does by default", .on = &census->live},
        {"--garbage", .help = "with diff: count garbage too", .on = &request.with_garbage},
        {"--strings", .help = "add the duplicate strings", .on = &census->strings},
        {"--generations", .help = "show each type's size in each generation",
         .on = &request.by_generation},
        {"--type", .value = "NAME", .help = "only types whose name has NAME in it; * is a wildcard",
         .text = &census->type},
        {"--top", .value = "N", .help = "show N types instead of 20", .number = &request.rows},
        {"--all", .help = "show every type", .on = &request.all},
        HEAP_SOURCE_FLAGS(&request.source),
        OUTPUT_FLAGS(&request.output),
        {0},
    };
    struct operands operands = {.least = 1, .most = 1 + DIFF_SIDES};
    flags_parse(command, flags, argc, argv, &operands);
    if (!string_equal(operands.items[0], "diff")) {
        if (operands.count > 1)
            return command_misused(command, "name one target, or compare them with `heap diff`");
        return command_finish(analyse(&request, operands.items, 1));
    }
    if (operands.count < 3)
        return command_misused(command, "diff needs BEFORE and AFTER");
    if (census->retained || census->strings || request.by_generation)
        return command_misused(command, "diff takes no --retained, --strings or --generations; "
                                        "`hindcast leak` finds what holds the growth");
    census->live = !request.with_garbage;
    return command_finish(analyse(&request, operands.items + 1, operands.count - 1));
}

static const struct command heap = {
    .name = "heap",
    .group = GROUP_MEMORY,
    .summary = "List a .NET heap's types by size, or what grew between snapshots",
    .usage = "TARGET [OPTION...]\n"
             "diff BEFORE AFTER [IDLE] [OPTION...]",
    .examples = "hindcast heap 4711 --retained\n"
                "hindcast heap app.core --live --strings\n"
                "hindcast heap diff before.gcdump after.gcdump idle.gcdump\n",
    .run = run,
};
REGISTER(commands, heap);
