// !tt, !positions and !index.
#include <inttypes.h>

#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"
#include "cli/time/breakpoints.h"
#include "cli/time/travel.h"
#include "replay/nearest.h"
#include "replay/position_text.h"

static struct error *not_found(const char *what, bool backwards)
{
    return error_remedy(
        error_new("no such %s %s this position", what, backwards ? "before" : "after"),
        "search the other way, or go elsewhere first with !tt 0 or !tt 100");
}

static struct error *arrive_at(struct session *session, struct timeline *timeline,
                               struct position position, int64_t thread_id)
{
    TRY(timeline_seek(timeline, position));
    TRY(travel_settle(session, thread_id));
    travel_show(session);
    return NULL;
}

static struct error *take_mask(struct session *session, const char **cursor, unsigned *access)
{
    static const char letters[] = "rwec";
    const char *text = *cursor;
    for (*access = 0; *text && strchr(letters, *text); text++)
        *access |= 1U << (strchr(letters, *text) - letters);
    if (!*access || !isspace((unsigned char)*text))
        return session_error_at(session, text, "expected some of r, w, e and c, then an address");
    *cursor = skip_spaces(text);
    return NULL;
}

static struct error *go_to_access(struct session *session, struct timeline *timeline,
                                  const char *text, bool backwards)
{
    unsigned access;
    TRY(take_mask(session, &text, &access));
    DEFER(vec_deinit) VEC(struct watch) watches = {0};
    do {
        uint64_t address, size = 1;
        TRY(sites_take_memory(session, &text, &address, &size));
        if (*text)
            TRY(masm_take(session, &text, &size));
        vec_push(&watches, (struct watch){address, address + MIN(size, ~address), access});
    } while (*text);
    const struct trace_history *history = timeline_history(timeline);
    struct position here = timeline->position;
    struct whole_hit found;
    TRY(timeline_move(timeline,
                      &(struct search){.watches = watches.items, .watch_count = watches.count},
                      backwards ? history->first : history->last, &found));
    if (!found.hit.kind) {
        timeline_return(timeline, here);
        return not_found("access", backwards);
    }
    TRY(travel_settle(session, found.hit.thread_id));
    travel_show_access(session, &found.hit);
    travel_show(session);
    return NULL;
}

static struct error *go_to_register(struct session *session, struct timeline *timeline,
                                    const char *text, bool backwards)
{
    const struct thread *thread;
    TRY(session_need_thread(session, &thread));
    struct register_part part;
    size_t length = strcspn(text, " \t");
    if (!register_part_parse(text, length, &part))
        return session_error_at(session, text, "expected a general or XMM register");
    const char *value = skip_spaces(text + length);
    uint64_t wanted;
    if (*value)
        TRY(masm_evaluate(session, value, &wanted));
    struct register_change change;
    TRY(nearest_register_change(timeline, thread->id, part, *value ? &wanted : NULL, backwards,
                                &change));
    if (!change.found)
        return not_found("change", backwards);
    text_print(session->out, "%.*s: 0x%" PRIx64 " -> 0x%" PRIx64 "\n", (int)length, text,
               change.old_value, change.value);
    return arrive_at(session, timeline, change.position, thread->id);
}

static struct error *go_to_module(struct session *session, struct timeline *timeline,
                                  const char *text, bool backwards)
{
    const struct thread *thread;
    TRY(session_need_thread(session, &thread));
    SCOPED(free) char *words = xstrdup(text);
    DEFER(vec_deinit) string_vec patterns = {0};
    for (char *rest = words, *word; (word = strsep(&rest, " \t"));)
        if (*word)
            vec_push(&patterns, word);
    struct whole_hit found;
    TRY(nearest_module_access(timeline, thread->id, &patterns, backwards, &found));
    return found.hit.kind ? arrive_at(session, timeline, found.hit.position, thread->id)
                          : not_found("module's code runs in this thread", backwards);
}

static const char forms[] =
    "  !tt 50, !tt 23.65        a percentage of the trace\n"
    "  !tt 1A0:12F              a position\n"
    "  !tt 12:00:03.25          a wall-clock time; add a date or a zone (Z, +02:00) as needed\n"
    "  !tt ba[-] rwec ADDR SIZE the next or previous access; more ranges may follow\n"
    "  !tt br[-] REG [VALUE]    the next or previous change of this thread's register\n"
    "  !tt bm[-] [MODULE...]    where this thread enters a module, or leaves the present one\n";

static struct error *run_tt(struct session *session, const struct prompt_call *call)
{
    static const struct {
        const char *word;
        struct error *(*go)(struct session *, struct timeline *, const char *text, bool backwards);
    } searches[] = {{"ba", go_to_access}, {"br", go_to_register}, {"bm", go_to_module}};
    struct timeline *timeline;
    TRY(travel_timeline(session, &timeline));
    const struct trace_history *history = timeline_history(timeline);
    const char *text = call->arguments;
    if (!*text) {
        text_own_lines(session->out, forms);
        text_print(session->out, "The trace runs from %s to %s. This is %.2f%% of it, at %s.\n",
                   position_format(history->first).text, position_format(history->last).text,
                   position_percent(history, timeline->position),
                   time_format(history_time_at(history, timeline->position.sequence)).text);
        travel_show(session);
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(searches); i++) {
        if (text[1] && text[2] != ':' && take_word(&text, searches[i].word)) {
            bool backwards = take_word(&text, "-");
            return searches[i].go(session, timeline, text, backwards);
        }
    }
    struct position position;
    TRY(position_parse(history, text, &position));
    return arrive_at(session, timeline, position, 0);
}

static const struct prompt_command tt_command = {
    .names = "!tt",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "!tt [POSITION|SEARCH]",
    .summary = "go to a position, a percentage, a time, or the nearest access",
    .details = forms,
    .run = run_tt,
};
REGISTER(prompt_commands, tt_command);

// A thread that is not running stands where its last turn ended, or where it was created.
static struct error *position_of(struct timeline *timeline, int64_t id, struct position *out)
{
    const struct trace_history *history = timeline_history(timeline);
    *out = timeline->position;
    size_t now = history_count_to(&history->turns, out->sequence), count = now;
    while (count && history->threads.items[history->turns.items[count - 1].thread].id != id)
        count--;
    if (count && count < now)
        return timeline_last_step(timeline, history->turns.items[count].sequence - 1, out);
    vec_each (thread, &history->threads)
        if (!count && thread->id == id && thread->created <= timeline->position.sequence)
            *out = (struct position){thread->created, 0};
    return NULL;
}

static struct error *run_positions(struct session *session, const struct prompt_call *call)
{
    struct timeline *timeline;
    TRY(travel_timeline(session, &timeline));
    TRY(session_expect_end(session, call->arguments));
    const struct target *target = session->evidence->target;
    for (size_t i = 0; i < target->threads.count; i++) {
        const struct thread *thread = &target->threads.items[i];
        struct position position;
        TRY(position_of(timeline, thread->id, &position));
        text_print(session->out, "%cThread ID=0x%" PRIX64 " - Position: %s  %s\n",
                   i == session->thread ? '>' : ' ', (uint64_t)thread->id,
                   position_format(position).text, thread->name ? thread->name : "");
    }
    return NULL;
}

static const struct prompt_command positions_command = {
    .names = "!positions",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "!positions",
    .summary = "show where each live thread last ran",
    .run = run_positions,
};
REGISTER(prompt_commands, positions_command);

static struct error *run_index(struct session *session, const struct prompt_call *call)
{
    struct timeline *timeline;
    TRY(travel_timeline(session, &timeline));
    const char *text = call->arguments;
    bool status = take_word(&text, "-status") || take_word(&text, "--status");
    bool force = take_word(&text, "-force") || take_word(&text, "--force");
    TRY(session_expect_end(session, text));
    const struct trace_index *index = &timeline->recording.index;
    if (force || (!status && index->state != INDEX_READY))
        TRY(timeline_build_index(timeline, INDEX_DEFAULT_RATE));
    travel_show_index(session->out, timeline);
    return NULL;
}

static const struct prompt_command index_command = {
    .names = "!index",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "!index [-status] [-force]",
    .summary = "build, check or rebuild the index",
    .run = run_index,
};
REGISTER(prompt_commands, index_command);
