#include "threads/triage.h"

#include <string.h>

#include "threads/extend.h"
#include "threads/groups.h"
#include "threads/outside.h"
#include "threads/waits.h"
#include "threads/watch.h"

const char *thread_class_name(enum thread_class class)
{
    static const char *const names[] = {
        [CLASS_UNKNOWN] = "unknown", [CLASS_IDLE] = "idle",       [CLASS_BLOCKED] = "blocked",
        [CLASS_WAITING] = "waiting", [CLASS_RUNNING] = "running", [CLASS_CRASHED] = "crashed",
    };
    return names[class];
}

static enum thread_class classify(const struct triaged_thread *triaged)
{
    const struct thread *thread = triaged->thread;
    if (triaged->reading.role)
        return CLASS_IDLE;
    if (triaged->blocked.wait.kind != WAIT_NONE)
        return CLASS_BLOCKED;
    if (triaged->reading.top != READING_NO_WAIT)
        return triaged->reading.top == READING_LOCK ? CLASS_BLOCKED : CLASS_WAITING;
    if (thread->state == THREAD_RUNNING)
        return CLASS_RUNNING;
    if (thread->state == THREAD_SLEEPING || thread->state == THREAD_UNINTERRUPTIBLE ||
        thread->call.known)
        return CLASS_WAITING;
    const struct frame *top = triaged->stack.count ? triaged->stack.frames : NULL;
    bool located = top && (top->function || (top->module && thread->registers.known));
    return located ? CLASS_RUNNING : CLASS_UNKNOWN;
}

static void read_thread(struct wait_finder *finder, struct rules *rules, size_t index)
{
    struct triage *triage = finder->triage;
    const struct target *target = triage->target;
    struct triaged_thread *triaged = vec_push(
        &triage->threads, (struct triaged_thread){.thread = &target->threads.items[index]});
    bool crashed = target->crash.happened && target->crash.thread == index;
    triaged->stack = unwind_thread(triage->unwinder, triaged->thread);
    triaged->reading = rules_read(rules, target, triaged->thread, &triaged->stack);
    // Some pools park their idle threads on a lock, which makes no convoy.
    triaged->blocked = triaged->reading.role ? (struct lock_wait){.wait.owner = NO_THREAD}
                                             : wait_finder_resolve(finder, triaged);
    triaged->class = crashed ? CLASS_CRASHED : classify(triaged);
    if (triaged->class != CLASS_IDLE)
        triaged->reading.role = NULL;
}

static struct finding *add_to(finding_vec *list, const char *kind, enum finding_rank rank)
{
    return vec_push(list, (struct finding){.kind = kind, .rank = rank, .order = list->count});
}

struct finding *triage_add_finding(struct triage *triage, const char *kind, enum finding_rank rank)
{
    return add_to(&triage->findings, kind, rank);
}

struct finding *triage_add_observation(struct triage *triage, const char *kind)
{
    return add_to(&triage->observations, kind, RANK_EFFECT);
}

static int compare_findings(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;
    size_t a_size = a->threads.count + a->behind.count, b_size = b->threads.count + b->behind.count;
    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    if (a_size != b_size)
        return COMPARE(b_size, a_size);
    int by_kind = strcmp(a->kind, b->kind);
    return by_kind ? by_kind : COMPARE(a->order, b->order);
}

struct triage *triage_create(struct target *target, struct symbols *symbols,
                             struct unwinder *unwinder, const struct triage_options *options)
{
    struct triage *triage = xcalloc(1, sizeof *triage);
    *triage = (struct triage){.target = target, .symbols = symbols, .unwinder = unwinder};
    DEFER(wait_finder_deinit) struct wait_finder finder = wait_finder_for(triage);
    vec_reserve(&triage->threads, target->threads.count);
    for (size_t i = 0; i < target->threads.count; i++)
        read_thread(&finder, options->rules, i);
    groups_build(triage);
    if (watch_threads(&finder, options->watch_with))
        groups_build(triage);
    waits_follow_chains(triage);
    groups_rank(triage);
    if (options->watch_with && target->paused_ns && target->pid)
        outside_follow(triage);
    registry_each (detector, finding_detectors)
        detector->detect(triage);
    vec_sort(&triage->findings, compare_findings);
    vec_sort(&triage->observations, compare_findings);
    return triage;
}

static void findings_deinit(finding_vec *findings)
{
    vec_each (finding, findings) {
        vec_deinit(&finding->threads);
        vec_deinit(&finding->behind);
    }
    vec_deinit(findings);
}

void triage_destroy(struct triage *triage)
{
    if (!triage)
        return;
    groups_clear(triage);
    findings_deinit(&triage->findings);
    findings_deinit(&triage->observations);
    vec_deinit(&triage->threads);
    vec_deinit(&triage->groups);
    vec_deinit(&triage->suspects);
    vec_deinit(&triage->roles);
    arena_deinit(&triage->arena);
    free(triage);
}
