// What the files of the live-process back end share.
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include "base/map.h"
#include "target/open.h"
#include "target/page_cache.h"
#include "target/proc.h"

#if defined(__x86_64__)
static const enum cpu host_cpu = CPU_X86_64;
#elif defined(__aarch64__)
static const enum cpu host_cpu = CPU_AARCH64;
#else
static const enum cpu host_cpu = CPU_UNKNOWN;
#endif

enum hold {
    HOLD_NONE,     // not touched yet
    HOLD_ASLEEP,   // left alone, since a stop would disturb it or never come
    HOLD_NEVER,    // the kernel's worker: it has no registers, and a stop would cancel its request
    HOLD_STOPPING, // asked to stop
    HOLD_STOPPED,
    HOLD_STUCK, // asked to stop, and given up on
    HOLD_GONE,
};

// What is kept beside each of the target's threads while it is examined.
struct live_thread {
    enum hold hold;
    int signal;           // that it was about to take when it stopped, or 0
    bool may_transfer;    // it was running, in a call or not
    uint64_t search_ends; // its CPU time at which we conclude that it does not
    uint64_t runs;        // of a thread left asleep: to notice that it has woken
    uint64_t sampled_at;  // when `cpu_ns` was read exactly, or 0
};

// Memory that was copied during the stop.
struct copy {
    uint64_t start, end;
    uint8_t *bytes;
};

struct live {
    struct target target;
    struct target_options options;
    int dir, memory, root, pagemap;
    int64_t speaker; // a thread that has not exited: only such a one shows the address space
    VEC(struct live_thread) held; // in step with target.threads
    bool found_late_threads;

    VEC(struct copy) copies; // by address
    uint8_t *pool;           // their bytes
    size_t pool_size;
    struct page_cache cache;
    struct map dump_policies; // by region start

    pthread_t tracer;
    bool tracing;
    sem_t captured, release;
    sigset_t signal_mask; // the caller's
    struct error *failure;
};

// live_access.c: whether the process can be examined, and if not, why and what to do.
struct error *live_check(int dir, int64_t pid);
struct error *live_refusal(int dir, int64_t pid, int64_t tid, int error_number);
struct error *live_ended(int64_t pid);
bool live_is_32_bit(int dir);

// live_survey.c: all that /proc tells of the threads without a stop.
void live_survey(struct live *live);
void live_add_thread(struct live *live, int64_t tid); // unless it has gone already

// live_calls.c: keeping a stop from showing in the results of system calls.
bool live_stop_would_disturb(struct live *live, const struct thread *thread);
// Whether a stop could make it return a partial count.
bool live_call_can_fall_short(const struct live *live, const struct system_call *call);
bool live_call_is_long_transfer(const struct system_call *call); // which may wake many times
bool live_call_can_be_repeated(int64_t number);

// live_stop.c. Stops the threads, copies, and resumes them unless they are to be kept stopped.
struct error *live_capture(struct live *live);
void live_release(struct live *live);

// live_memory.c
void live_prepare_copies(struct live *live); // before the stop
void live_make_copies(struct live *live);    // during it
size_t live_read(struct target *target, uint64_t address, void *out, size_t size);
bool live_region_is_device(const struct region *region);

// live_extent.c
uint64_t live_dump_extent(struct target *target, const struct region *region, range_vec *data);
