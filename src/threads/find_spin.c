// Threads that burn a processor, and threads that the scheduler will not run at all.
#include <inttypes.h>

#include "base/strings.h"
#include "threads/extend.h"
#include "threads/phrase.h"

// Compilers and collectors compute for long stretches as a matter of course.
static bool works_for_runtime(const struct triaged_thread *thread)
{
    static const char *const names[] = {
        "C? CompilerThre*", "JVMCI*",      "GC Thread*", "G1 *",
        "ZWorker*",         "Shenandoah*", ".NET *GC",   ".NET Tiered*"};
    static const char *const functions[] = {"CompileBroker::*", "v8::internal::compiler::*",
                                            "v8::internal::ConcurrentMarking::*", "*gc_heap::*",
                                            "runtime.gcBgMarkWorker*"};
    for (size_t i = 0; thread->thread->name && i < COUNT_OF(names); i++)
        if (wildcard_match(names[i], thread->thread->name, false))
            return true;
    for (size_t i = 0; i < thread->stack.count; i++)
        for (size_t k = 0; thread->stack.frames[i].function && k < COUNT_OF(functions); k++)
            if (wildcard_match(functions[k], thread->stack.frames[i].function, false))
                return true;
    return thread->reading.marks & MARK_RUNS_GC;
}

static bool spins(const struct triaged_thread *thread)
{
    return thread->watch.progress == PROGRESS_BUSY && thread->watch.has_loop_frame &&
           (thread->watch.loop == LOOP_REPEATS || thread->watch.loop == LOOP_COUNTS) &&
           thread->class != CLASS_IDLE && !works_for_runtime(thread);
}

static const char *subject(struct triage *triage, const index_vec *threads)
{
    return arena_printf(&triage->arena, "Thread%s %s", threads->count > 1 ? "s" : "",
                        phrase_threads(&triage->arena, triage, threads));
}

static void add_spin(struct triage *triage, index_vec threads)
{
    struct arena *arena = &triage->arena;
    const struct triaged_thread *first = &triage->threads.items[threads.items[0]];
    const struct frame *loop =
        &first->stack.frames[first_own_frame(&first->stack, first->watch.loop_frame)];
    struct finding *finding = triage_add_finding(triage, "spin", RANK_SPIN);
    finding->threads = threads;
    finding->summary = arena_printf(
        arena, "%s spin%s in %s: %" PRIu64 " ms of CPU time in %" PRIu64 " ms. %s",
        subject(triage, &threads), threads.count > 1 ? "" : "s", phrase_frame(arena, loop),
        MIN(first->watch.cpu_ns, triage->watched_ns) / 1000000, triage->watched_ns / 1000000,
        first->watch.loop == LOOP_REPEATS
            ? "The registers keep returning to the same values, so the loop gets nowhere."
            : "Nothing changes in the registers but one value, such as a count of attempts.");
}

static bool is_busy(const struct triaged_thread *thread)
{
    return thread->watch.progress == PROGRESS_WORKING ||
           (thread->watch.progress == PROGRESS_BUSY && thread->class != CLASS_IDLE &&
            works_for_runtime(thread));
}

static bool is_computing(const struct triaged_thread *thread)
{
    return thread->watch.progress == PROGRESS_BUSY && thread->class != CLASS_IDLE &&
           !works_for_runtime(thread) && !spins(thread);
}

static bool is_polling(const struct triaged_thread *thread)
{
    return thread->watch.progress == PROGRESS_BUSY && thread->class == CLASS_IDLE;
}

static bool is_uninterruptible(const struct triaged_thread *thread)
{
    return thread->thread->state == THREAD_UNINTERRUPTIBLE && !triaged_moved(thread) &&
           thread->class != CLASS_IDLE;
}

static bool is_running(const struct triaged_thread *thread)
{
    return thread->class == CLASS_RUNNING && thread->watch.progress == PROGRESS_UNKNOWN;
}

// Adds one observation about all the threads that pass the test.
static void observe(struct triage *triage, const char *kind,
                    bool (*test)(const struct triaged_thread *), const char *predicate,
                    const char *explanation)
{
    index_vec threads = {0};
    for (size_t i = 0; i < triage->threads.count; i++)
        if (test(&triage->threads.items[i]))
            vec_push(&threads, i);
    if (!threads.count)
        return;
    struct arena *arena = &triage->arena;
    const char *place =
        threads.count == 1 ? phrase_place(arena, &triage->threads.items[threads.items[0]]) : "";
    struct finding *observation = triage_add_observation(triage, kind);
    observation->threads = threads;
    observation->summary =
        arena_printf(arena, "%s %s %s%s. %s", subject(triage, &threads),
                     threads.count > 1 ? "were" : "was", predicate, place, explanation);
}

static void observe_stop(struct triage *triage)
{
    vec_each (thread, &triage->threads)
        if (thread->thread->state != THREAD_STOPPED && thread->thread->state != THREAD_EXITED)
            return;
    triage_add_observation(triage, "stopped")->summary = arena_printf(
        &triage->arena,
        "The process is stopped by a signal such as SIGSTOP. `kill -CONT %" PRId64 "` resumes it.",
        triage->target->pid);
}

// As at the end of a recording of a program that did not crash.
static void observe_exit(struct triage *triage)
{
    const struct target *target = triage->target;
    int64_t exit_group = target->cpu == CPU_X86_64 ? 231 : 94;
    vec_each (thread, &target->threads) {
        if (target->os == OS_LINUX && thread->call.known && thread->call.number == exit_group) {
            triage_add_observation(triage, "exiting")->summary =
                arena_printf(&triage->arena, "The program ends here by itself, with status %u.",
                             (unsigned)(thread->call.args[0] & 0xff));
            return;
        }
    }
}

static void detect(struct triage *triage)
{
    if (triage->target->os == OS_LINUX_KERNEL) // see find_kernel.c
        return;
    vec_each (group, &triage->groups) {
        index_vec spinners = {0};
        vec_each (index, &group->threads)
            if (spins(&triage->threads.items[*index]))
                vec_push(&spinners, *index);
        if (spinners.count)
            add_spin(triage, spinners);
    }
    observe(triage, "busy", is_busy, "busy",
            "That looks like work, not a spin: data moved, or it is a runtime's compiler or "
            "collector.");
    observe(triage, "computing", is_computing, "using a processor without pause, input or output",
            "It was not seen to repeat itself, so this may be a long computation. If it should "
            "have ended by now, suspect an endless loop.");
    observe(triage, "polling", is_polling, "using a processor while idle",
            "Some pools poll for work by design; an event loop should not.");
    observe(triage, "uninterruptible", is_uninterruptible, "in uninterruptible sleep",
            "That is a wait inside the kernel, usually for a disk or a network file system.");
    observe_exit(triage);
    if (triage->target->paused_ns)
        observe_stop(triage);
    else if (!triage->target->crash.happened)
        observe(triage, "running", is_running, "running",
                "One moment cannot tell work from a spin; the live process can.");
}

static const struct finding_detector spin = {detect};
REGISTER(finding_detectors, spin);
