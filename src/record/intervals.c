#include "record/intervals.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/strings.h"
#include "record/beacon.h"
#include "record/crew.h"
#include "record/leftovers.h"
#include "record/living.h"
#include "record/traps.h"
#include "runtime/record/call_kinds.h"
#include "target/proc.h"

enum {
    WATCH_NS = 20 * NS_PER_MS,
    // Wrappers such as env exec soon after they start, and take the beacon with them.
    EAGER_WATCH_NS = NS_PER_MS / 2,
    EAGER_FOR_NS = 300 * NS_PER_MS,
    // Leaving pays only if the process then runs natively for many times as long as coming took.
    LEAST_STAY_NS = 5 * NS_PER_MS,
    WORTHWHILE_GAP = 5,
    REMOVAL_ATTEMPTS = 20,
    REMOVAL_RETRY_US = 10000,
};
#define MOST_STAY_NS ((uint64_t)30 * NS_PER_SECOND)
#define MOST_CENSUS_WAIT_NS ((uint64_t)NS_PER_SECOND)

struct intervals {
    uint32_t mode;
    struct beacon_page *beacon; // NULL until it is in the present program
    int memory;                 // of that program
    unsigned bell_seen, entries_seen;
    uint64_t count, beacon_made_at;

    uint64_t open;                           // by the program
    bool supervised;                         // open by `hindcast interval`
    VEC(struct control_request) supervisors; // wait until that is so

    struct traps *traps; // NULL for --manual
    bool untrappable;    // and the user has been told
    uint64_t stay_ns, entry_ns, entered_at, left_at, census_at;
};

struct intervals *intervals_create(struct recorder *recorder)
{
    const struct record_options *options = &recorder->options;
    if (!options->manual && !options->modules.count)
        return NULL;
    struct intervals *intervals = xmalloc(sizeof *intervals);
    *intervals = (struct intervals){HINDCAST_MANUAL_, .memory = -1, .stay_ns = LEAST_STAY_NS};
    if (options->manual)
        return intervals;
    uint32_t random = (uint32_t)monotonic_ns();
    (void)!getrandom(&random, sizeof random, GRND_NONBLOCK);
    intervals->mode = random >> 3 | 1U << 29; // unlike HINDCAST_MANUAL_ and any message
    intervals->traps = traps_create(recorder->dir, &options->modules, intervals->mode);
    vec_each (name, &options->modules)
        facts_write(recorder, "module=%s", *name);
    return intervals;
}

void intervals_note_exec(struct intervals *intervals)
{
    if (!intervals)
        return;
    beacon_destroy(TAKE(intervals->beacon));
    close_scoped(&intervals->memory);
    intervals->memory = -1;
    intervals->bell_seen = intervals->entries_seen = 0;
    if (intervals->traps)
        traps_forget(intervals->traps);
}

void intervals_destroy(struct intervals *intervals)
{
    if (!intervals)
        return;
    intervals_note_exec(intervals);
    vec_each (request, &intervals->supervisors)
        control_fail(request, error_new("the recording has ended"));
    vec_deinit(&intervals->supervisors);
    traps_destroy(intervals->traps);
    free(intervals);
}

void intervals_configure(const struct intervals *intervals, struct record_control *shared)
{
    shared->manual = intervals && !intervals->traps;
    shared->trap_nonce = intervals && intervals->traps ? intervals->mode : 0;
}

static bool has_execed(const struct intervals *intervals)
{
    uint32_t mode;
    return !intervals->beacon ||
           !fd_pread_all(intervals->memory, &mode, sizeof mode, HINDCAST_BEACON_);
}

// System calls in the name of a process whose threads are captured.
struct visit {
    struct mappings mappings;
    struct remote_calls calls;
    bool has_begun;
};

static void visit_end(struct visit *visit)
{
    if (visit->has_begun)
        remote_calls_end(&visit->calls);
    mappings_deinit(&visit->mappings);
}

static struct error *visit_begin(struct recorder *recorder, struct visit *visit)
{
    struct intervals *intervals = recorder->intervals;
    if (has_execed(intervals)) {
        intervals_note_exec(intervals);
        intervals->memory = living_open_memory(recorder->dir, O_RDWR);
    }
    TRY(mappings_init(&visit->mappings, recorder->dir, recorder->pid));
    const struct mapping *vdso = mappings_labelled(&visit->mappings, "[vdso]");
    if (!vdso)
        return error_new("it has no vDSO");
    TRY(remote_calls_begin(&visit->calls, recorder->hold.threads.items, intervals->memory,
                           vdso->region.end, BEACON_FILE_NAME));
    visit->calls.filters = &recorder->filters;
    visit->has_begun = true;
    return NULL;
}

static struct error *make_beacon(struct recorder *recorder, struct visit *visit)
{
    struct intervals *intervals = recorder->intervals;
    if (intervals->beacon)
        return NULL;
    intervals->beacon_made_at = monotonic_ns();
    return beacon_create(&visit->calls, recorder->dir, &visit->mappings, intervals->mode,
                         &intervals->beacon);
}

static void acknowledge(struct intervals *intervals, unsigned bell)
{
    intervals->beacon->served = intervals->bell_seen = bell;
    futex_wake_all(&intervals->beacon->served);
}

// Recording too much is better than missing the module.
static bool gives_up_on_traps(struct recorder *recorder, struct error *err)
{
    struct intervals *intervals = recorder->intervals;
    if (err && !intervals->untrappable)
        recorder_warn(recorder,
                      "everything is being recorded, because entries cannot be trapped in %s",
                      err->message);
    intervals->untrappable |= err != NULL;
    error_free(err);
    return err;
}

static bool allows_discarding(const struct recorder *recorder)
{
    return !recorder->filters.programs.count ||
           FILTERS_ALLOW(&recorder->filters, madvise, GUEST_PAGE, GUEST_PAGE, MADV_DONTNEED);
}

static struct error *survey(struct recorder *recorder)
{
    if (!allows_discarding(recorder))
        return error_new("a process whose seccomp filter forbids madvise");
    return traps_survey(recorder->intervals->traps);
}

static bool is_in_module(struct recorder *recorder)
{
    DEFER(vec_deinit) VEC(struct cpu_state) threads = {0};
    vec_each (thread, &recorder->hold.threads)
        vec_push(&threads, thread->start.cpu);
    return traps_module_is_active(recorder->intervals->traps, threads.items, threads.count);
}

// A module that the loader has only just reported cannot be in use yet.
static struct error *decide_by_modules(struct recorder *recorder, struct visit *visit,
                                       bool may_be_in_use, bool *record)
{
    struct intervals *intervals = recorder->intervals;
    if (may_be_in_use && allows_discarding(recorder))
        traps_clear_foreign(intervals->traps, &visit->calls, &visit->mappings);
    traps_note_entries(intervals->traps, recorder->hold.threads.items,
                       recorder->hold.threads.count);
    *record =
        intervals->beacon->entries != intervals->entries_seen ||
        gives_up_on_traps(recorder, survey(recorder)) ||
        (may_be_in_use && is_in_module(recorder)) ||
        gives_up_on_traps(recorder, traps_set(intervals->traps, &visit->calls, &visit->mappings));
    intervals->entries_seen = intervals->beacon->entries;
    return *record ? traps_clear(intervals->traps, &visit->calls) : NULL;
}

static void note_entry(struct recorder *recorder)
{
    struct intervals *intervals = recorder->intervals;
    uint64_t now = intervals->entered_at = monotonic_ns();
    bool came_back_soon =
        intervals->count++ && now - intervals->left_at < WORTHWHILE_GAP * intervals->entry_ns;
    intervals->stay_ns = came_back_soon
                             ? MIN(2 * intervals->stay_ns + intervals->entry_ns / 4, MOST_STAY_NS)
                             : MAX(intervals->stay_ns / 4, LEAST_STAY_NS);
    intervals->census_at = 0;
}

static struct error *decide(struct recorder *recorder, bool *record)
{
    struct intervals *intervals = recorder->intervals;
    DEFER(visit_end) struct visit visit = {0};
    TRY(visit_begin(recorder, &visit));
    bool is_new = !intervals->beacon;
    TRY(make_beacon(recorder, &visit));
    *record =
        intervals->open || intervals->supervised || intervals->beacon->bell != intervals->bell_seen;
    if (intervals->traps)
        TRY(decide_by_modules(recorder, &visit, is_new, record));
    acknowledge(intervals, intervals->beacon->bell);
    if (*record)
        note_entry(recorder);
    crew_announce_ready(&recorder->options);
    recorder->options.ready_file = NULL;
    return NULL;
}

struct error *intervals_decide(struct recorder *recorder, bool *record)
{
    struct held_process *hold = &recorder->hold;
    TRY(decide(recorder, record));
    if (*record && recorder->intervals->traps)
        traps_unwind_entries(recorder->intervals->traps, hold->threads.items, hold->threads.count);
    return NULL;
}

static struct error *resume_watch(struct recorder *recorder)
{
    struct intervals *intervals = recorder->intervals;
    DEFER(visit_end) struct visit visit = {0};
    TRY(visit_begin(recorder, &visit));
    TRY(make_beacon(recorder, &visit));
    acknowledge(intervals, intervals->beacon->bell);
    intervals->entries_seen = intervals->beacon->entries;
    if (!intervals->traps)
        return NULL;
    TRY(survey(recorder));
    return traps_set(intervals->traps, &visit.calls, &visit.mappings);
}

void intervals_resume_watch(struct recorder *recorder)
{
    SCOPED(error_free)
    struct error *err = recorder->hold.threads.count ? resume_watch(recorder)
                                                     : error_new("it cannot be traced any more");
    recorder->intervals->left_at = monotonic_ns();
    if (err && !recorder_process_ended(recorder))
        recorder->end = xasprintf("cannot wait for the next interval: %s", err->message);
}

static struct error *take_out(struct recorder *recorder, bool *done)
{
    struct intervals *intervals = recorder->intervals;
    struct held_process *hold = &recorder->hold;
    DEFER(visit_end) struct visit visit = {0};
    TRY(visit_begin(recorder, &visit));
    if (intervals->traps)
        TRY(traps_clear(intervals->traps, &visit.calls));
    *done = !intervals->traps ||
            traps_remove(intervals->traps, &visit.calls, hold->threads.items, hold->threads.count);
    if (*done && beacon_is_mapped(&visit.mappings))
        return REMOTE_CALL(&visit.calls, NULL, munmap, HINDCAST_BEACON_, GUEST_PAGE);
    return NULL;
}

// The program may have installed a filter while it ran natively.
static struct error *leave_for_good(struct recorder *recorder, bool *done)
{
    TRY(attach_hold(recorder));
    leftovers_remove(&recorder->hold);
    struct error *err = take_out(recorder, done);
    inject_release(recorder);
    return err;
}

static void finish(struct recorder *recorder)
{
    struct intervals *intervals = recorder->intervals;
    if (intervals->beacon) {
        intervals->beacon->mode = 0;
        futex_wake_all(&intervals->beacon->mode);
        futex_wake_all(&intervals->beacon->served);
    }
    bool done = has_execed(intervals);
    for (int i = 0; !done && i < REMOVAL_ATTEMPTS; i++) {
        SCOPED(error_free) struct error *err = leave_for_good(recorder, &done);
        if (err && (err->number != EAGAIN || i))
            break;
        if (!done)
            usleep(REMOVAL_RETRY_US);
    }
    for (size_t i = 0; i < recorder->options.modules.count; i++)
        if (!recorder->is_on_trial && !traps_saw_module(intervals->traps, i))
            recorder_warn(recorder, "no module called %s was ever loaded",
                          recorder->options.modules.items[i]);
    if (intervals->count)
        recorder_note(recorder, "intervals: %llu", (unsigned long long)intervals->count);
    else if (!recorder->is_on_trial)
        recorder_warn(recorder, "the trace is empty: no interval began");
    intervals_destroy(TAKE(recorder->intervals));
}

static void answer_supervisors(struct recorder *recorder)
{
    struct intervals *intervals = recorder->intervals;
    bool recording = recorder->image && recorder->image->started && !recorder->image->leave_wanted;
    if (intervals->supervised ? !recording : recorder->image && !intervals->open)
        return;
    vec_each (request, &intervals->supervisors)
        control_reply(request, "%s", recording ? "recording" : "paused");
    intervals->supervisors.count = 0;
}

// The loader rings for every library, and most are of no interest.
static bool needs_visit(struct recorder *recorder)
{
    struct intervals *intervals = recorder->intervals;
    if (has_execed(intervals) || intervals->open || intervals->supervised)
        return true;
    unsigned bell = intervals->beacon->bell;
    if (bell == intervals->bell_seen)
        return false;
    if (!intervals->traps || intervals->beacon->entries != intervals->entries_seen)
        return true;
    SCOPED(error_free) struct error *err = survey(recorder);
    if (err || !traps_are_set(intervals->traps))
        return true;
    acknowledge(intervals, bell);
    return false;
}

bool intervals_watch(struct recorder *recorder)
{
    struct intervals *intervals = recorder->intervals;
    recorder_attend(recorder);
    triggers_check(recorder);
    answer_supervisors(recorder);
    children_look(recorder);
    if (!recorder->end && !recorder_process_ended(recorder) && needs_visit(recorder)) {
        recorder->program_noted &= !has_execed(intervals);
        SCOPED(error_free) struct error *err = attach_start(recorder);
        if (err && !recorder_process_ends_soon(recorder))
            recorder_stop(recorder, "an interval could not begin: %s", err->message);
        return true;
    }
    if (recorder->end || recorder_process_ended(recorder)) {
        if (!recorder->end && intervals->left_at >= intervals->entered_at) {
            recorder->stopped_on_request = true;
            recorder->end = xstrdup("the program ended outside an interval");
        }
        finish(recorder);
        return false;
    }
    bool eager = monotonic_ns() - intervals->beacon_made_at < EAGER_FOR_NS;
    futex_sleep(&intervals->beacon->bell, intervals->bell_seen, eager ? EAGER_WATCH_NS : WATCH_NS);
    return true;
}

static void follow_requests(struct recorder *recorder)
{
    const struct intervals *intervals = recorder->intervals;
    if (!recorder->image || recorder->image->shared->stop_wanted)
        return;
    recorder->image->leave_wanted = !intervals->open && !intervals->supervised;
    detach_hasten(recorder);
}

bool intervals_count(struct recorder *recorder, bool opens)
{
    struct intervals *intervals = recorder->intervals;
    if (!intervals || (opens && recorder->image->shared->stop_wanted))
        return !intervals;
    if (opens || intervals->open) {
        intervals->open += opens ? 1 : -1;
        follow_requests(recorder);
    }
    return true;
}

uint64_t intervals_next_census(const struct recorder *recorder)
{
    const struct intervals *intervals = recorder->intervals;
    const struct image *image = recorder->image;
    bool is_wanted =
        intervals && intervals->traps && image->started && !image->twin && !image->leave_wanted;
    return is_wanted ? intervals->census_at : UINT64_MAX;
}

void intervals_tend(struct recorder *recorder)
{
    struct intervals *intervals = recorder->intervals;
    struct image *image = recorder->image;
    if (!intervals)
        return;
    answer_supervisors(recorder);
    uint64_t now = monotonic_ns();
    if (now < intervals_next_census(recorder))
        return;
    if (!intervals->census_at) {
        intervals->entry_ns = now - intervals->entered_at;
        intervals->census_at = now + intervals->stay_ns;
    } else {
        uint64_t wait = MIN((now - intervals->entered_at) / 4, MOST_CENSUS_WAIT_NS);
        intervals->census_at = now + MAX(wait, LEAST_STAY_NS);
        image->shared->errands |= ERRAND_CENSUS;
        detach_kick(recorder);
    }
}

void intervals_take_census(struct recorder *recorder, uint64_t count)
{
    struct image *image = recorder->image;
    DEFER(vec_deinit) VEC(struct cpu_state) threads = {0};
    for (uint64_t i = 0; i < MIN(count, MAX_THREADS); i++) {
        uint64_t block = image->shared->thread_blocks +
                         (uint64_t)image->shared->live_slots[i] * THREAD_BLOCK_SIZE;
        if (!fd_pread_all(image->memory, vec_push(&threads, (struct cpu_state){0}),
                          sizeof(struct cpu_state), block + THREAD_OFFSET))
            return;
    }
    struct intervals *intervals = recorder->intervals;
    if (!intervals || !intervals->traps || intervals->untrappable ||
        gives_up_on_traps(recorder, survey(recorder)) ||
        traps_module_is_active(intervals->traps, threads.items, threads.count))
        return;
    image->leave_wanted = true;
    detach_hasten(recorder);
}

static void supervise(struct recorder *recorder, struct control_request *request)
{
    struct intervals *intervals = recorder->intervals;
    if (!intervals || intervals->traps) {
        control_fail(
            request,
            error_remedy(error_new("process %d is not being recorded in intervals", recorder->pid),
                         "record it with --manual"));
        return;
    }
    bool was_open = intervals->supervised;
    intervals->supervised = string_equal(request->argument, "start");
    vec_push(&intervals->supervisors, *request);
    if (was_open != intervals->supervised)
        follow_requests(recorder);
}
static const struct control_verb interval_verb = {"interval", .run = supervise};
REGISTER(control_verbs, interval_verb);
