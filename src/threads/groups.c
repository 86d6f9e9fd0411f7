#include "threads/groups.h"

#include <string.h>

#include "base/buffer.h"
#include "base/map.h"
#include "threads/extend.h"

static void append_text(struct buffer *key, const char *text)
{
    buffer_puts(key, text ? text : "");
    buffer_putc(key, '\0');
}

// Threads that run the same function are at different places in it, which is no difference.
static void append_stack(struct buffer *key, const struct stack *stack)
{
    bool innermost = true;
    for (size_t i = 0; i < stack->count; i++) {
        const struct frame *frame = &stack->frames[i];
        append_text(key, frame->module);
        append_text(key, frame->function);
        uint64_t place[] = {frame->has_offset ? frame->offset : 0, frame->line};
        if (!frame->function && !frame->has_offset)
            place[0] = frame->address;
        if (!innermost || !frame->function)
            buffer_append(key, place, sizeof place);
        innermost = innermost && frame->inlined;
    }
}

void groups_clear(struct triage *triage)
{
    vec_each (group, &triage->groups)
        vec_deinit(&group->threads);
    triage->groups.count = 0;
}

void groups_build(struct triage *triage)
{
    DEFER(map_deinit) struct map by_frames = {0}, by_key = {0};
    DEFER(buffer_deinit) struct buffer text = {0};
    groups_clear(triage);
    for (size_t i = 0; i < triage->threads.count; i++) {
        struct triaged_thread *thread = &triage->threads.items[i];
        union map_value *stack = map_slot(&by_frames, (uintptr_t)thread->stack.frames);
        if (!stack->number) {
            buffer_truncate(&text, 0);
            append_stack(&text, &thread->stack);
            stack->number = hash_bytes(buffer_text(&text), text.size);
        }
        uint64_t key[] = {stack->number, thread->stack.count, thread->thread->process,
                          thread->class, (uintptr_t)thread->reading.role};
        union map_value *group = map_slot(&by_key, hash_bytes(key, sizeof key));
        if (!group->number) {
            vec_push(&triage->groups, (struct thread_group){0});
            group->number = triage->groups.count;
        }
        thread->group = group->number - 1;
        vec_push(&triage->groups.items[thread->group].threads, i);
    }
}

struct ranked_group {
    size_t group, size, depth;
    unsigned suspicion;
};

static unsigned suspicion_of(const struct triaged_thread *thread)
{
    if (thread->class == CLASS_CRASHED)
        return 8;
    if (thread->owns_awaited_lock)
        return 7;
    if (thread->thread->state == THREAD_UNINTERRUPTIBLE)
        return 6;
    if (thread->class == CLASS_BLOCKED)
        return thread->blocked.wait.kind == WAIT_JOIN ? 2 : 5;
    if (thread->class == CLASS_RUNNING)
        return 4;
    if (thread->class == CLASS_WAITING)
        return thread->reading.pool || thread->reading.marks ? 3 : 1;
    return 0;
}

// Among equals, a deep stack is in the middle of some work; and many threads that wait alike
// are most likely a pool that no rule knows.
static int compare_ranked(const void *left, const void *right)
{
    const struct ranked_group *a = left, *b = right;
    if (a->suspicion != b->suspicion)
        return COMPARE(b->suspicion, a->suspicion);
    if (a->size != b->size)
        return a->suspicion > 2 ? COMPARE(b->size, a->size) : COMPARE(a->size, b->size);
    return a->depth != b->depth ? COMPARE(b->depth, a->depth) : COMPARE(a->group, b->group);
}

static int compare_roles(const void *left, const void *right)
{
    const struct idle_role *a = left, *b = right;
    return a->count != b->count ? COMPARE(b->count, a->count) : strcmp(a->role, b->role);
}

static void count_idle(struct triage *triage, const char *role, size_t count)
{
    vec_each (known, &triage->roles) {
        if (known->role == role) {
            known->count += count;
            return;
        }
    }
    vec_push(&triage->roles, (struct idle_role){role, count});
}

void groups_rank(struct triage *triage)
{
    DEFER(vec_deinit) VEC(struct ranked_group) ranked = {0};
    for (size_t i = 0; i < triage->groups.count; i++) {
        const index_vec *members = &triage->groups.items[i].threads;
        const struct triaged_thread *first = &triage->threads.items[members->items[0]];
        triage->class_counts[first->class] += members->count;
        if (first->class == CLASS_IDLE) {
            count_idle(triage, first->reading.role, members->count);
            continue;
        }
        unsigned suspicion = 0;
        vec_each (member, members)
            suspicion = MAX(suspicion, suspicion_of(&triage->threads.items[*member]));
        vec_push(&ranked, (struct ranked_group){i, members->count, first->stack.count, suspicion});
    }
    vec_sort(&ranked, compare_ranked);
    vec_sort(&triage->roles, compare_roles);
    vec_each (entry, &ranked)
        vec_push(&triage->suspects, entry->group);
}
