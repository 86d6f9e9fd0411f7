// g, p, t and gu, and their backward forms.
#include <inttypes.h>

#include "base/strings.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"
#include "cli/time/breakpoints.h"
#include "cli/time/travel.h"
#include "translate/instruction.h"

#define OWN_SITE UINT32_MAX // as a site's id: where the command itself wants to stop

struct motion {
    struct session *session;
    struct timeline *timeline;
    bool backwards;
    int64_t thread_id;
    struct position start;
    site_vec sites;
    uint64_t least_sp;    // at an own site, which is then only for the thread; 0 for no condition
    bool keeps_to_thread; // and so ends where that does
    struct whole_hit found;
    u64_vec declined; // the breakpoints whose conditions are false at `found`
};

struct travel_modes {
    bool by_lines;
    bool in_commands;                // of a breakpoint
    bool went_backwards;             // to the last of those
    bool resumes, resumes_backwards; // they have asked for it
};

static struct travel_modes *modes_of(struct session *session)
{
    static const struct session_part part = {.size = sizeof(struct travel_modes)};
    return session_state(session, &part);
}

static void motion_deinit(struct motion *motion)
{
    vec_deinit(&motion->sites);
    vec_deinit(&motion->declined);
}

static struct error *motion_init(struct motion *motion, struct session *session, bool backwards)
{
    *motion = (struct motion){.session = session, .backwards = backwards};
    TRY(travel_timeline(session, &motion->timeline));
    motion->start = motion->timeline->position;
    const struct target *target = session->evidence->target;
    if (session->thread < target->threads.count)
        motion->thread_id = target->threads.items[session->thread].id;
    breakpoints_sites(session, &motion->sites);
    return NULL;
}

static bool site_agrees(const struct motion *motion, const struct stop_site *site,
                        const struct hit *hit)
{
    bool is_code = hit->kind == HIT_INSTRUCTION;
    if (is_code ? !(site->watch.access & ACCESS_EXECUTE) || hit->pc < site->watch.start ||
                      hit->pc >= site->watch.end
                : site != &motion->sites.items[hit->watch])
        return false;
    vec_each (id, &motion->declined)
        if (*id == site->id)
            return false;
    if (site->id == OWN_SITE && motion->least_sp)
        return hit->thread_id == motion->thread_id && hit->sp >= motion->least_sp;
    return hit->position.sequence >= site->from && hit->position.sequence < site->until;
}

// The user's breakpoints come first in the list, and so win.
static const struct stop_site *site_of(const struct motion *motion, const struct hit *hit)
{
    vec_each (site, &motion->sites)
        if (hit->kind && site_agrees(motion, site, hit))
            return site;
    return NULL;
}

static bool is_stop(const struct hit *hit, void *context)
{
    return site_of(context, hit);
}

static bool is_step_or_stop(const struct hit *hit, void *context)
{
    const struct motion *motion = context;
    return (hit->kind == HIT_INSTRUCTION && hit->thread_id == motion->thread_id) ||
           site_of(motion, hit);
}

static struct position limit_of(const struct motion *motion)
{
    const struct trace_history *history = timeline_history(motion->timeline);
    struct position limit = motion->backwards ? history->first : history->last;
    uint64_t now = motion->timeline->position.sequence;
    vec_each (thread, &history->threads) {
        if (!motion->keeps_to_thread || thread->id != motion->thread_id || now < thread->created ||
            now > thread->ended)
            continue;
        if (motion->backwards ? thread->created > limit.sequence : thread->ended < limit.sequence)
            limit = (struct position){motion->backwards ? thread->created : thread->ended, 0};
    }
    return limit;
}

static struct error *test_conditions(struct motion *motion)
{
    const struct hit *hit = &motion->found.hit;
    for (const struct stop_site *site; (site = site_of(motion, hit)) && site->id != OWN_SITE &&
                                       breakpoint_is_conditional(motion->session, site->id);) {
        bool holds;
        TRY(travel_settle(motion->session, hit->thread_id));
        TRY(breakpoint_test(motion->session, site->id, &holds));
        if (holds)
            break;
        vec_push(&motion->declined, site->id);
    }
    return NULL;
}

static struct error *move(struct motion *motion, bool one_step)
{
    DEFER(vec_deinit) VEC(struct watch) watches = {0};
    vec_each (site, &motion->sites)
        vec_push(&watches, site->watch);
    struct search search = {.watches = watches.items,
                            .watch_count = watches.count,
                            .stepped_thread = one_step ? motion->thread_id : 0,
                            .accept = one_step ? is_step_or_stop : is_stop,
                            .context = motion};
    do {
        TRY(session_check_interrupt(motion->session));
        struct position limit = limit_of(motion);
        motion->declined.count = 0;
        motion->found.hit.kind = HIT_NONE;
        if (position_compare(limit, motion->timeline->position))
            TRY(timeline_move(motion->timeline, &search, limit, &motion->found));
        TRY(test_conditions(motion));
    } while (motion->declined.count && !search.accept(&motion->found.hit, motion));
    return NULL;
}

// To where the function that returns to `address` comes back there, or was called.
static struct error *leave_function(struct motion *motion, uint64_t address, uint64_t caller_sp)
{
    uint64_t start = motion->backwards ? address - ZYDIS_MAX_INSTRUCTION_LENGTH : address;
    struct watch watch = {start, motion->backwards ? address : address + 1, ACCESS_EXECUTE};
    vec_push(&motion->sites, (struct stop_site){watch, 0, NEVER, OWN_SITE});
    motion->least_sp = caller_sp;
    struct error *err = move(motion, false);
    motion->sites.count--;
    return err;
}

static bool was_stopped(const struct motion *motion)
{
    return !motion->found.hit.kind || site_of(motion, &motion->found.hit);
}

static enum instruction_kind kind_at(struct motion *motion, uint64_t pc, unsigned *length)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    struct instruction instruction;
    size_t size = timeline_read(motion->timeline, pc, bytes, sizeof bytes);
    if (!instruction_decode(pc, bytes, size, &instruction))
        return INSTRUCTION_INVALID;
    *length = instruction.length;
    return instruction.kind;
}

// `pc` and `sp` are the thread's.
static struct error *step_over(struct motion *motion, uint64_t pc, uint64_t sp)
{
    unsigned length = 0;
    if (!motion->backwards) {
        enum instruction_kind kind = kind_at(motion, pc, &length);
        bool is_call = kind == INSTRUCTION_CALL || kind == INSTRUCTION_INDIRECT_CALL;
        return is_call ? leave_function(motion, pc + length, sp) : move(motion, true);
    }
    TRY(move(motion, true));
    const struct hit *hit = &motion->found.hit;
    uint64_t popped = 0;
    if (was_stopped(motion) || hit->sp + sizeof popped != sp ||
        timeline_read(motion->timeline, hit->sp, &popped, sizeof popped) < sizeof popped)
        return NULL;
    return popped == pc ? leave_function(motion, pc, sp) : NULL;
}

static void show_gaps(const struct motion *motion)
{
    const struct trace_history *history = timeline_history(motion->timeline);
    const struct history_image *from = history_image_at(history, motion->start.sequence);
    const struct history_image *to = history_image_at(history, motion->timeline->position.sequence);
    size_t count = 0;
    for (const struct history_image *image = MIN(from, to) + 1; image <= MAX(from, to); image++)
        count += image->follows_gap;
    if (count)
        text_print(motion->session->out, "Skipped %zu gap%s in the recording.\n", count,
                   plural(count));
}

// Also after an error, since earlier steps of the command may have moved.
static struct error *arrive(struct motion *motion, struct error *err)
{
    struct session *session = motion->session;
    const struct hit *hit = &motion->found.hit;
    const struct stop_site *site = site_of(motion, hit);
    int64_t stopped = hit->kind ? hit->thread_id : motion->keeps_to_thread ? motion->thread_id : 0;
    struct error *unsettled = travel_settle(session, err ? motion->thread_id : stopped);
    if (err) {
        error_free(unsettled);
        return err;
    }
    TRY(unsettled);
    show_gaps(motion);
    const struct trace_history *history = timeline_history(motion->timeline);
    if (!hit->kind && position_compare(motion->timeline->position,
                                       motion->backwards ? history->first : history->last))
        text_print(session->out, "TTD: Thread 0n%" PRId64 " %s here.\n", motion->thread_id,
                   motion->backwards ? "begins" : "ends");
    else if (!hit->kind)
        text_print(session->out, "TTD: %s of trace reached.\n",
                   motion->backwards ? "Start" : "End");
    bool is_users = site && site->id != OWN_SITE;
    if (is_users)
        text_styled(session->out, TEXT_STRONG, "Breakpoint %u hit\n", site->id);
    travel_show_access(session, hit);
    travel_show(session);
    const char *commands = is_users ? breakpoint_commands(session, site->id) : NULL;
    SCOPED(free) char *copy = commands ? xstrdup(commands) : NULL; // they may clear it
    if (is_users)
        breakpoint_spend(session, site->id);
    if (!copy)
        return NULL;
    struct travel_modes *modes = modes_of(session);
    bool was_in_commands = modes->in_commands;
    modes->in_commands = true;
    modes->went_backwards = motion->backwards;
    err = session_execute(session, copy, session->out);
    modes->in_commands = was_in_commands;
    return err;
}

// A breakpoint whose commands say `g` may be hit any number of times, so that is a loop here.
static struct error *finish(struct motion *motion, struct error *err)
{
    struct travel_modes *modes = modes_of(motion->session);
    modes->resumes = false;
    TRY(arrive(motion, err));
    while (modes->resumes) {
        DEFER(motion_deinit) struct motion next = {0};
        modes->resumes = false;
        TRY(motion_init(&next, motion->session, modes->resumes_backwards));
        TRY(arrive(&next, move(&next, false)));
    }
    return NULL;
}

static struct error *go_up(struct motion *motion)
{
    const struct registers *registers;
    TRY(session_need_registers(motion->session, &registers));
    struct machine_frame frames[2];
    if (unwind_machine_frames(motion->session->evidence->unwinder, registers, frames, 2) < 2)
        return error_remedy(error_new("this function has no known caller"),
                            "step with p or p-, or set a breakpoint");
    motion->keeps_to_thread = true;
    return finish(motion, leave_function(motion, frames[1].pc, frames[1].sp));
}

static struct error *run_go(struct session *session, const struct prompt_call *call)
{
    DEFER(motion_deinit) struct motion motion = {0};
    struct travel_modes *modes = modes_of(session);
    bool goes_on_back = call->name[1] == 'c' && modes->in_commands && modes->went_backwards;
    TRY(motion_init(&motion, session, call->name[1] == '-' || goes_on_back));
    const char *text = call->arguments;
    if (call->name[1] == 'u' || (motion.backwards && take_word(&text, "u"))) {
        motion.backwards |= take_word(&text, "-");
        TRY(session_expect_end(session, text));
        return go_up(&motion);
    }
    if (modes->in_commands && !*text) {
        modes->resumes = true;
        modes->resumes_backwards = motion.backwards;
        return NULL;
    }
    DEFER(vec_deinit) site_vec places = {0};
    if (*text)
        TRY(sites_take_code(session, &text, &places));
    TRY(session_expect_end(session, text));
    vec_each (place, &places)
        vec_push(&motion.sites, *place)->id = OWN_SITE;
    return finish(&motion, move(&motion, false));
}

static const struct prompt_command go_command = {
    .names = "g g- gu gc",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "g, g- [PLACE], gu, g-u",
    .summary = "run forwards or backwards; gu to the return, g-u back to the call",
    .details = "They stop at a breakpoint, at PLACE (as for bp), or where the trace ends.\n"
               "Ctrl-C gives up, and leaves the position as it was.\n",
    .run = run_go,
};
REGISTER(prompt_commands, go_command);

static struct frame frame_at(struct session *session, uint64_t pc)
{
    const struct frame *frames;
    symbols_frames_at(session->evidence->symbols, pc, false, &frames);
    return frames[0];
}

static struct error *step(struct motion *motion, bool over, uint64_t *pc, uint64_t *sp)
{
    TRY(over ? step_over(motion, *pc, *sp) : move(motion, true));
    *pc = motion->found.hit.pc;
    *sp = motion->found.hit.sp;
    return NULL;
}

static bool is_same_line(struct frame a, struct frame b)
{
    return a.line == b.line && a.file == b.file;
}

// A step backwards comes into a line at its end. Stepping into calls, it stops at one's return.
static struct error *back_to_start_of_line(struct motion *motion, bool over, uint64_t *pc,
                                           uint64_t *sp)
{
    struct frame line = frame_at(motion->session, *pc), now;
    struct whole_hit start = motion->found;
    do {
        TRY(step(motion, over, pc, sp));
        if (was_stopped(motion) && motion->found.hit.kind &&
            is_same_line(frame_at(motion->session, *pc), line))
            return NULL;
        now = frame_at(motion->session, *pc);
        if (motion->found.hit.kind && is_same_line(now, line))
            start = motion->found;
        over |= !now.line;
    } while (!was_stopped(motion) && (!now.line || is_same_line(now, line)));
    motion->found = start;
    *pc = start.hit.pc;
    *sp = start.hit.sp;
    return timeline_seek(motion->timeline, start.hit.position);
}

// Code without lines is stepped over.
static struct error *step_line(struct motion *motion, bool over, uint64_t *pc, uint64_t *sp)
{
    struct frame start = frame_at(motion->session, *pc), now = start;
    do {
        TRY(step(motion, over || !now.line, pc, sp));
        now = frame_at(motion->session, *pc);
    } while (!was_stopped(motion) && start.line && (!now.line || is_same_line(now, start)));
    bool goes_on = motion->backwards && now.line && !was_stopped(motion);
    return goes_on ? back_to_start_of_line(motion, over, pc, sp) : NULL;
}

static struct error *run_step(struct session *session, const struct prompt_call *call)
{
    DEFER(motion_deinit) struct motion motion = {0};
    TRY(motion_init(&motion, session, call->name[1] == '-'));
    const struct registers *registers;
    TRY(session_need_registers(session, &registers));
    motion.keeps_to_thread = true;
    uint64_t count = 1, pc = registers->value[X64_RIP], sp = registers->value[X64_RSP];
    if (*call->arguments)
        TRY(masm_evaluate(session, call->arguments, &count));
    if (!count)
        return session_error_at(session, call->arguments, "expected at least one step");
    struct error *err;
    do
        err = (modes_of(session)->by_lines ? step_line : step)(&motion, call->name[0] == 'p', &pc,
                                                               &sp);
    while (!err && --count && !was_stopped(&motion));
    return finish(&motion, err);
}

static const struct prompt_command step_command = {
    .names = "t t- p p-",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "t, t-, p, p- [COUNT]",
    .summary = "step the current thread forwards or backwards; p steps over calls",
    .details = "A step is one instruction, or one source line after `l+t`. Other threads run as\n"
               "they did in between. COUNT is hexadecimal unless it begins with 0n.\n",
    .repeats = true,
    .run = run_step,
};
REGISTER(prompt_commands, step_command);

static struct error *run_mode(struct session *session, const struct prompt_call *call)
{
    const char *text = call->arguments;
    bool on = take_word(&text, "+t");
    if (!on && !take_word(&text, "-t"))
        return session_error_at(session, text, "expected +t or -t");
    TRY(session_expect_end(session, text));
    modes_of(session)->by_lines = on;
    text_print(session->out, "A step is now one %s.\n", on ? "source line" : "instruction");
    return NULL;
}

static const struct prompt_command mode_command = {
    .names = "l",
    .group = PROMPT_TIME_TRAVEL,
    .usage = "l+t, l-t",
    .summary = "step by source lines, or by instructions",
    .run = run_mode,
};
REGISTER(prompt_commands, mode_command);
