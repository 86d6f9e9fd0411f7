// The section of `why` that goes back through a recording: from a crash, a hang or --value.
#include <string.h>

#include "cli/time/breakpoints.h"
#include "cli/why.h"
#include "replay/nearest.h"
#include "replay/trace_target.h"
#include "report/origin.h"
#include "symbols/variables.h"

// Optimised code may keep a variable in a register.
static bool find_in_register(struct session *session, const char *name, struct value_request *out)
{
    struct evidence *evidence = session->evidence;
    struct scope scope = {evidence->unwinder, &evidence->target->threads.items[session->thread], 0};
    SCOPED(variables_destroy) struct variables *variables = variables_create(evidence->symbols);
    struct variable variable;
    struct register_part part;
    if (variables_find(variables, &scope, name, &variable))
        name = variable.place.register_name;
    if (!name || !register_part_parse(name, strlen(name), &part) || part.is_vector || part.shift)
        return false;
    out->in_register = true;
    out->address = part.number;
    out->size = part.bits / 8;
    return true;
}

// A crash is often inside a library, so a variable is looked for in each frame in turn.
static struct error *locate(struct evidence *evidence, struct value_request *out)
{
    DEFER(session_deinit) struct session session = {0};
    session_init(&session, evidence, "");
    if (!evidence->target->threads.count)
        return error_new("no thread is left at this position");
    session_select_thread(&session, trace_target_running(evidence->target));
    const struct thread *thread = &evidence->target->threads.items[session.thread];
    *out = (struct value_request){.name = evidence->value, .thread_id = thread->id, .size = 8};
    if (find_in_register(&session, evidence->value, out))
        return NULL;
    SCOPED(error_free) struct error *first = NULL;
    size_t depth = MAX(unwind_thread(evidence->unwinder, thread).count, 1);
    for (; session.frame < depth; session.frame++) {
        const char *rest = evidence->value;
        struct error *err = sites_take_memory(&session, &rest, &out->address, &out->size);
        if (!err)
            return *rest ? error_new("unexpected \"%s\"", rest) : NULL;
        if (first)
            error_free(err);
        else
            first = err;
    }
    return TAKE(first);
}

static struct error *analyse(struct evidence *evidence, struct triage *triage, void **result)
{
    struct origin **origin = (struct origin **)result;
    if (!target_timeline(evidence->target))
        return NULL;
    if (evidence->value) {
        struct value_request request;
        TRY(locate(evidence, &request));
        return origin_of_value(triage, &request, evidence->thorough, origin);
    }
    TRY(origin_explain(triage, evidence->thorough, origin));
    if (*origin && (*origin)->gave_up_proof && !(*origin)->kind)
        target_note(evidence->target, "the chain is whole, but tracing its pointers took too long, "
                                      "so an overflow or a use after free is not ruled out; "
                                      "--thorough takes the time");
    struct finding *crash = triage->findings.items;
    if (*origin && (*origin)->cause && crash && crash->rank == RANK_CRASH) {
        crash->summary = arena_printf(&triage->arena, "%s %s", crash->summary, (*origin)->cause);
        (*origin)->is_in_finding = true;
    }
    return NULL;
}

static void write_text(struct text *text, const void *result, bool all)
{
    origin_text(text, result, all);
}

static void write_json(struct json *json, const void *result)
{
    origin_json(json, result);
}

static void destroy(void *result)
{
    origin_destroy(result);
}

static const struct why_section origin = {
    .name = "origin",
    .order = 10,
    .follows_value = true,
    .analyse = analyse,
    .write_text = write_text,
    .write_json = write_json,
    .destroy = destroy,
};
REGISTER(why_sections, origin);
