// The runtime's part of a ring's keyframes: a stop, and the state of every thread there.
#include "runtime/record/runtime.h"

unsigned vfork_children;

// The runtime leaves these registers alone, so they are still the program's.
void keyframe_save_registers(struct thread *t)
{
    if (!atomic_load_explicit(&SHARED->keyframe_at, memory_order_relaxed))
        return;
    vectors_save(&xsave_layout, &t->vectors);
    if (SHARED->has_fsgsbase)
        __asm__ volatile("rdfsbase %0; rdgsbase %1" : "=r"(t->cpu.fs_base), "=r"(t->cpu.gs_base));
}

static void publish_shadows(void)
{
    const struct volatile_range *range;
    uint32_t count = 0;
    for (uint64_t at = 0; (range = volatile_next(at, UINT64_MAX)); at = range->end)
        SHARED->volatile_ranges[count++] = (struct volatile_start){
            range->start, range->end, range->access, .shadow = range->shadow};
    SHARED->volatile_count = count;
}

void keyframe_take(struct thread *t)
{
    if (ending || vfork_children) // such a child is none of the threads, and is soon gone
        return;
    log_interrupt(t);
    keyframe_save_registers(t);
    publish_shadows();
    if (!ask_or_end(t, REQUEST_KEYFRAME))
        return;
    uint64_t distance = CONTROL->word[0];
    log_all_threads();
    LOG_EFFECT(RECORD_SWITCH, t->slot);
    SHARED->keyframe_at = SHARED->log_head + distance;
}
