// The words for threads, locks and places, shared by findings and the report.
#pragma once

#include "threads/triage.h"

// `4711 "auditor"`: without the word "thread".
const char *phrase_thread(struct arena *arena, const struct triaged_thread *triaged);
// A thread that is known only by its id, which Windows' debuggers print in hexadecimal.
const char *phrase_absent_thread(struct arena *arena, const struct triage *triage, int64_t id);
// The first few of several threads: `4711 "a", 4712 "b" and 6 more`.
const char *phrase_threads(struct arena *arena, const struct triage *triage,
                           const index_vec *threads);
// "1 thread", "10,000 threads"
const char *phrase_count(struct arena *arena, size_t count, const char *noun);
// "mutex ledger_lock", "the rwlock at 0x5020"
const char *phrase_lock(struct arena *arena, const struct wait *wait);
// What follows "waits": "for mutex ledger_lock, held by thread 4711", "for thread 4712 to end".
const char *phrase_wait(struct arena *arena, const struct triage *triage,
                        const struct lock_wait *blocked);
// "read_ledger (bank.c:12)"
const char *phrase_frame(struct arena *arena, const struct frame *frame);
// " in read_ledger (bank.c:12)": where the program's own code is; "" without frames.
const char *phrase_place(struct arena *arena, const struct triaged_thread *thread);
// What follows the thread as subject: "waits in sleep, called from refresh (cache.c:9)".
const char *phrase_doing(struct arena *arena, const struct triage *triage,
                         const struct triaged_thread *thread);

// The first frame from `start` on that is not in the C or C++ library; `start` if all are.
size_t first_own_frame(const struct stack *stack, size_t start);
bool frame_is_library(const struct frame *frame);
