// Waits whose owners native stacks cannot show. A deadlock among them is never proved, so the
// report must say what it cannot see, and what can.
#include "base/strings.h"
#include "threads/extend.h"
#include "threads/futex_call.h"
#include "threads/phrase.h"

static const struct runtime_wait {
    const char *functions[4];
    size_t fewest;   // threads that are worth a word
    bool is_endless; // only waits with no time-out count
    const char *words;
} runtime_waits[] = {
    {{"ObjectMonitor::enter"},
     1,
     false,
     "for a Java monitor. Native stacks do not show its holder; `jstack -l PID | hindcast why -` "
     "does, and finds a deadlock."},
    {{"PyThread_acquire_lock*", "_PyParkingLot_Park"},
     2,
     true,
     "with no time-out for a Python lock, queue, event or thread. Native stacks do not tell these "
     "apart, so a deadlock is not ruled out; `py-spy dump --pid PID` shows the lines."},
    // One of Ruby's waiters polls for signals meanwhile, and so is in no futex.
    {{"rb_native_cond_wait", "rb_mutex_synchronize", "rb_mutex_lock"},
     2,
     true,
     "with no time-out for a Ruby mutex, queue or thread. Native stacks do not show who must wake "
     "them, so a deadlock is not ruled out; `Thread.list.map(&:backtrace)` shows the lines."},
};

static bool stays(const struct triaged_thread *thread)
{
    return triaged_waits(thread) && thread->blocked.wait.kind == WAIT_NONE &&
           !triaged_moved(thread) && !(thread->reading.marks & MARK_WAITS_FOR_RUNTIME_LOCK);
}

static bool is_endless(const struct triage *triage, const struct triaged_thread *thread)
{
    struct futex_call call;
    return futex_call_read(triage->target, &thread->thread->call, &call)
               ? !call.timed
               : thread->thread->call.known;
}

// Looks through the waiting code, and as far as the first name beneath it.
static const struct runtime_wait *runtime_wait_of(const struct triaged_thread *thread)
{
    for (size_t i = 0; i < thread->stack.count; i++) {
        const char *function = thread->stack.frames[i].function;
        for (size_t k = 0; function && k < COUNT_OF(runtime_waits); k++)
            for (const char *const *name = runtime_waits[k].functions; *name; name++)
                if (wildcard_match(*name, function, false))
                    return &runtime_waits[k];
        if (function && i >= thread->reading.first_frame)
            break;
    }
    return NULL;
}

static void observe(struct triage *triage, index_vec threads, size_t fewest, const char *words)
{
    if (threads.count < fewest) {
        vec_deinit(&threads);
        return;
    }
    struct finding *observation = triage_add_observation(triage, "unknown-owner");
    observation->threads = threads;
    observation->summary = arena_printf(&triage->arena, "%s wait%s %s",
                                        phrase_count(&triage->arena, threads.count, "thread"),
                                        threads.count > 1 ? "" : "s", words);
}

static void note_goroutines(struct triage *triage)
{
    vec_each (role, &triage->roles)
        if (string_equal(role->role, "Go monitor") && !triage->target->crash.happened)
            target_note(triage->target,
                        "blocked goroutines hold no thread, so a deadlock among them does not "
                        "show here: give Hindcast the text of /debug/pprof/goroutine?debug=2");
}

static void detect(struct triage *triage)
{
    index_vec in_runtime[COUNT_OF(runtime_waits)] = {0}, locked_out = {0};
    for (size_t i = 0; i < triage->threads.count; i++) {
        const struct triaged_thread *thread = &triage->threads.items[i];
        if (!stays(thread))
            continue;
        const struct runtime_wait *wait = runtime_wait_of(thread);
        if (wait && (!wait->is_endless || is_endless(triage, thread)))
            vec_push(&in_runtime[wait - runtime_waits], i);
        else if (!wait && thread->class == CLASS_BLOCKED &&
                 thread->watch.progress == PROGRESS_ASLEEP &&
                 triage->groups.items[thread->group].threads.count < CROWD_SIZE)
            vec_push(&locked_out, i);
    }
    for (size_t k = 0; k < COUNT_OF(runtime_waits); k++)
        observe(triage, in_runtime[k], runtime_waits[k].fewest, runtime_waits[k].words);
    // With no other threads, that is a standstill.
    if (!triage->class_counts[CLASS_WAITING] && !triage->class_counts[CLASS_RUNNING] &&
        !triage->class_counts[CLASS_IDLE])
        locked_out.count = 0;
    observe(triage, locked_out, 2,
            "for locks that record no holder, and did not wake while watched. If each holds what "
            "another wants, that is a deadlock.");
    note_goroutines(triage);
}

static const struct finding_detector hidden_waits = {detect};
REGISTER(finding_detectors, hidden_waits);
