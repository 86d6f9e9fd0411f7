// The section of `why` that lays out a recording's threads and events, for JSON and the page.
#include "cli/why.h"
#include "replay/trace_target.h"
#include "report/timeline.h"

static struct error *analyse(struct evidence *evidence, struct triage *triage, void **result)
{
    (void)triage;
    *result = target_timeline(evidence->target);
    return NULL;
}

static void write_text(struct text *text, const void *result, bool all)
{
    (void)text, (void)result, (void)all;
}

static void write_json(struct json *json, const void *result)
{
    timeline_json(json, timeline_history(result));
}

static void leave_to_target(void *result)
{
    (void)result;
}

static const struct why_section timeline_section = {
    .name = "timeline",
    .order = 90,
    .analyse = analyse,
    .write_text = write_text,
    .write_json = write_json,
    .destroy = leave_to_target,
};
REGISTER(why_sections, timeline_section);
