#include "report/origin.h"

#include <inttypes.h>

#include "base/strings.h"
#include "replay/position_text.h"

enum {
    CALLERS_SHOWN = 3,
    STEPS_AT_EACH_END = 6,
};

static void write_frames(struct text *text, const struct origin_step *step, bool all, bool is_key)
{
    size_t end = all ? step->stack.count : step->own_frame + 1 + (is_key ? CALLERS_SHOWN : 0);
    for (size_t i = 0; i < MIN(end, step->stack.count); i++) {
        if (!all && i + 1 < step->own_frame)
            continue;
        text_print(text, "      ");
        text_frame(text, &step->stack.frames[i]);
        text_print(text, "\n");
        if (i == step->own_frame && step->source)
            text_styled(text, TEXT_STRONG, "        %s\n", step->source);
        if (!all && string_equal(step->stack.frames[i].function, "main"))
            break;
    }
}

static void write_step(struct text *text, const struct origin *origin,
                       const struct origin_step *step, bool all, bool is_key)
{
    text_styled(text, TEXT_STRONG, "  %s", position_format(step->position).text);
    text_print(text, "  thread %" PRId64 " %s", step->thread_id, step->summary);
    if (origin->time_ns >= step->time_ns + 1000000)
        text_styled(text, TEXT_FAINT, " (%s earlier)",
                    text_duration(origin->time_ns - step->time_ns).string);
    text_print(text, "\n");
    write_frames(text, step, all, is_key);
}

static void write_steps(struct text *text, const struct origin *origin, const char *title,
                        const step_vec *steps, bool all)
{
    if (steps->count)
        text_styled(text, TEXT_STRONG, "\n%s\n", title);
    for (size_t i = 0; i < steps->count; i++) {
        bool is_chain = steps == &origin->steps;
        size_t left = steps->count - i;
        if (all || !is_chain || i < STEPS_AT_EACH_END || left <= STEPS_AT_EACH_END)
            write_step(text, origin, &steps->items[i], all, is_chain && left == 1);
        else if (i == STEPS_AT_EACH_END)
            text_styled(text, TEXT_FAINT, "  ... %zu more steps; --all shows them\n",
                        left - STEPS_AT_EACH_END);
    }
}

void origin_text(struct text *text, const struct origin *origin, bool all)
{
    if (!origin->cause && !origin->waits.count && origin->steps.count < 2)
        return;
    if (origin->cause && !origin->is_in_finding)
        text_styled(text, TEXT_STRONG, "\n%s\n", origin->cause);
    write_steps(text, origin, "Back in time from there:", &origin->steps, all);
    write_steps(text, origin, "Also:", &origin->related, all);
    write_steps(text, origin, "How it came to this:", &origin->waits, all);
    text_styled(text, TEXT_FAINT, "\n`hindcast debug TRACE@POSITION` stops at any of these.\n");
}

static void json_steps(struct json *json, const char *key, const step_vec *steps)
{
    json_begin_array(json, key);
    vec_each (step, steps) {
        json_begin_object(json, NULL);
        json_string(json, "position", position_format(step->position).text);
        json_string(json, "time", time_format(step->time_ns).text);
        json_int(json, "thread", step->thread_id);
        json_string(json, "summary", step->summary);
        json_string(json, "source", step->source);
        json_frames(json, "frames", step->stack.frames, step->stack.count);
        json_end_object(json);
    }
    json_end_array(json);
}

void origin_json(struct json *json, const struct origin *origin)
{
    if (origin->waits.count) {
        json_steps(json, "waits", &origin->waits);
        return;
    }
    json_steps(json, "origin", &origin->steps);
    json_begin_object(json, "cause");
    json_string(json, "kind", origin->kind);
    json_string(json, "summary", origin->cause);
    json_steps(json, "related", &origin->related);
    json_end_object(json);
}
