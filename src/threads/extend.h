// How other parts add waits and findings to thread triage: each is a file that registers itself.
#pragma once

#include "base/registry.h"
#include "threads/triage.h"

// Asked about each thread for which the evidence states no wait, until one answers.
struct wait_resolver {
    // The thread's stack and reading are ready; its class is not. Set either `owner` or, with
    // `owner` left at NO_THREAD, `owner_id` as the lock holds it. A lock with an address and no
    // name is named from the symbols. May be asked again about a live thread.
    bool (*resolve)(struct triage *triage, const struct triaged_thread *thread,
                    struct lock_wait *out);
};

DECLARE_REGISTRY(wait_resolvers, struct wait_resolver);

// This many threads with one stack are observed for their number alone.
enum {
    CROWD_SIZE = 3
};

// Runs once all threads are classified and their chains followed.
struct finding_detector {
    void (*detect)(struct triage *triage);
};

DECLARE_REGISTRY(finding_detectors, struct finding_detector);

// The caller fills in the rest. The pointer lasts until the next one is added.
struct finding *triage_add_finding(struct triage *triage, const char *kind, enum finding_rank rank);
struct finding *triage_add_observation(struct triage *triage, const char *kind);

// Whether a watch showed that the thread is not stuck where its stack has it.
static inline bool triaged_moved(const struct triaged_thread *thread)
{
    return thread->watch.progress != PROGRESS_UNKNOWN && thread->watch.progress != PROGRESS_ASLEEP;
}

static inline bool triaged_waits(const struct triaged_thread *thread)
{
    return thread->class == CLASS_BLOCKED || thread->class == CLASS_WAITING;
}

// The thread that this one waits for, or NO_THREAD.
static inline size_t triaged_owner(const struct triaged_thread *thread)
{
    return thread->blocked.wait.kind == WAIT_NONE ? NO_THREAD : thread->blocked.wait.owner;
}
