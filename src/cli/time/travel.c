#include "cli/time/travel.h"

#include <inttypes.h>

#include "base/strings.h"
#include "cli/prompt/layout.h"
#include "replay/position_text.h"
#include "symbols/source_text.h"

struct error *travel_timeline(struct session *session, struct timeline **out)
{
    if ((*out = target_timeline(session->evidence->target)))
        return NULL;
    return error_remedy(error_new("a %s cannot move in time", session->evidence->target->kind),
                        "make a recording with `hindcast record`, and debug that");
}

struct error *travel_settle(struct session *session, int64_t thread_id)
{
    struct target *target = session->evidence->target;
    bool modules_changed;
    struct error *err = trace_target_refresh(target, &modules_changed);
    session_target_changed(session, modules_changed);
    size_t index = trace_target_running(target);
    vec_each (thread, &target->threads)
        if (thread->id == thread_id)
            index = thread - target->threads.items;
    session_select_thread(session, index);
    return err;
}

static void show_source(struct session *session, const struct trace_history *history)
{
    const struct target *target = session->evidence->target;
    if (session->thread >= target->threads.count)
        return;
    const struct frame *frames;
    symbols_frames_at(session->evidence->symbols,
                      target->threads.items[session->thread].registers.value[X64_RIP], false,
                      &frames);
    DEFER(buffer_deinit) struct buffer line = {0};
    if (source_line_read(frames->file, frames->line,
                         history_time_at(history, history->last.sequence), &line))
        text_styled(session->out, TEXT_STRONG, "> %5" PRIu32 ": %s\n", frames->line, line.data);
}

void travel_show(struct session *session)
{
    struct target *target = session->evidence->target;
    struct timeline *timeline = target_timeline(target);
    if (target->crash.happened)
        text_styled(session->out, TEXT_ALARM, "The program crashes here with %s.\n",
                    target->crash.name);
    text_print(session->out, "Time Travel Position: %s", position_format(timeline->position).text);
    if (target->threads.count > 1 && session->thread < target->threads.count)
        text_print(session->out, "  (thread %zu, id 0n%" PRId64 ")", session->thread,
                   target->threads.items[session->thread].id);
    text_print(session->out, "\n");
    layout_current_site(session);
    show_source(session, timeline_history(timeline));
}

static const char *doer(const struct hit *hit)
{
    if (hit->kind == HIT_MAPPED)
        return hit->source == RECORD_UNMAP ? "Unmapped" : "Mapped anew";
    if (hit->kind == HIT_WRITTEN)
        return hit->source == WRITE_BY_OTHERS ? "Written by another process"
                                              : "Written by the kernel";
    return hit->access & ACCESS_WRITE ? "Written" : "Read";
}

void travel_show_access(struct session *session, const struct hit *hit)
{
    if (hit->kind != HIT_ACCESS && hit->kind != HIT_WRITTEN && hit->kind != HIT_MAPPED)
        return;
    text_print(session->out, "%s: %" PRIu64 " byte%s at %s", doer(hit), hit->size,
               plural(hit->size), layout_address(session, hit->address).string);
    layout_symbol(session, " ", hit->address);
    if (hit->size > hit->value_size)
        text_print(session->out, "; at %s", layout_address(session, hit->value_address).string);
    if (hit->access & ACCESS_WRITE)
        text_print(session->out, ", 0x%" PRIx64 " -> 0x%" PRIx64 "\n", hit->old_value, hit->value);
    else
        text_print(session->out, ", 0x%" PRIx64 "\n", hit->value);
}

void travel_show_index(struct text *text, const struct timeline *timeline)
{
    const struct trace_index *index = &timeline->recording.index;
    const struct trace_history *history = timeline_history(timeline);
    text_print(text, "%s" INDEX_SUFFIX ": %s", history->trace->path,
               index_state_name(index->state));
    if (index->state != INDEX_READY)
        text_print(text, "; it is built when first needed, or by `hindcast index`\n");
    else
        text_print(text, ", %zu keyframes in %s for %s of recording%s\n", index->keyframes.count,
                   text_bytes(index->file.size).string,
                   text_duration(history_duration(history)).string,
                   index->is_temporary ? " (not stored: the folder cannot be written to)" : "");
}
