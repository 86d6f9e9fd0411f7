#include "cli/prompt/session.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "cli/prompt/words.h"

static volatile sig_atomic_t interrupt_pending;

static size_t first_thread(struct target *target)
{
    bool crashed = target->crash.happened && target->crash.thread < target->threads.count;
    return crashed ? target->crash.thread : target->running;
}

void session_init(struct session *session, struct evidence *evidence, const char *name)
{
    *session = (struct session){.evidence = evidence, .name = name, .opened_ns = monotonic_ns()};
    session_select_thread(session, first_thread(evidence->target));
}

static const struct session_part *part_of(const struct map_entry *entry)
{
    return (const struct session_part *)(uintptr_t)entry->key;
}

static void drop_states(struct session *session)
{
    map_each (entry, &session->states) {
        if (part_of(entry)->deinit)
            part_of(entry)->deinit(entry->value.pointer);
        free(entry->value.pointer);
    }
    map_deinit(&session->states);
    session->states = (struct map){0};
}

void session_deinit(struct session *session)
{
    drop_states(session);
}

void *session_state(struct session *session, const struct session_part *part)
{
    union map_value *slot = map_slot(&session->states, (uintptr_t)part);
    if (!slot->pointer)
        slot->pointer = xcalloc(1, part->size);
    return slot->pointer;
}

void session_select_thread(struct session *session, size_t index)
{
    struct target *target = session->evidence->target;
    session->thread = index;
    session->thread_id = index < target->threads.count ? target->threads.items[index].id : 0;
    session->frame = 0;
}

static void find_thread_again(struct session *session)
{
    struct target *target = session->evidence->target;
    size_t index = first_thread(target);
    vec_each (thread, &target->threads)
        if (thread->id && thread->id == session->thread_id)
            index = (size_t)(thread - target->threads.items);
    session_select_thread(session, index);
    session->generation++;
}

void session_target_changed(struct session *session, bool modules_changed)
{
    struct evidence *evidence = session->evidence;
    unwinder_destroy(evidence->unwinder);
    if (modules_changed) {
        symbols_destroy(evidence->symbols);
        evidence->symbols = symbols_create(evidence->target, &evidence->symbol_options);
    }
    evidence->unwinder = unwinder_create(evidence->target, evidence->symbols);
    find_thread_again(session);

    // From a copy, because a part may ask for another's state and so move the map's entries.
    DEFER(vec_deinit) VEC(struct map_entry) parts = {0};
    map_each (entry, &session->states)
        vec_push(&parts, *entry);
    vec_each (entry, &parts)
        if (part_of(entry)->target_changed)
            part_of(entry)->target_changed(entry->value.pointer, session);
}

struct error *session_reopen(struct session *session)
{
    struct evidence *evidence = session->evidence;
    struct target *target;
    TRY(target_open(session->name, &evidence->target_options, &target));
    drop_states(session);
    unwinder_destroy(TAKE(evidence->unwinder));
    symbols_destroy(TAKE(evidence->symbols));
    target_destroy(evidence->target);
    evidence->target = target;
    session->opened_ns = monotonic_ns();
    session_target_changed(session, true);
    return NULL;
}

struct error *session_error_at(const struct session *session, const char *position,
                               const char *format, ...)
{
    DEFER(buffer_deinit) struct buffer message = {0};
    BUFFER_FORMAT_ARGUMENTS(&message, format);
    struct error *err = error_new("%s", buffer_text(&message));
    const char *text = session->command_text;
    if (text && (uintptr_t)position - (uintptr_t)text <= strlen(text))
        error_point_at(err, text, position);
    err->number = EINVAL;
    return err;
}

struct error *session_expect_end(const struct session *session, const char *rest)
{
    rest = skip_spaces(rest);
    return *rest ? session_error_at(session, rest, "unexpected text") : NULL;
}

void session_set_interrupted(bool interrupted)
{
    interrupt_pending = interrupted;
}

bool session_interrupted(void)
{
    return interrupt_pending;
}

struct error *session_check_interrupt(const struct session *session)
{
    if (!interrupt_pending && !ferror(session->out->stream))
        return NULL;
    struct error *err = error_new(interrupt_pending ? "interrupted" : "cannot write the output");
    err->number = EINTR;
    return err;
}

struct error *session_need_memory(const struct session *session)
{
    const struct target *target = session->evidence->target;
    if (target_has_memory(target))
        return NULL;
    return error_remedy(error_new("this %s holds no memory", target->kind),
                        "open the process itself, or a core of it (`hindcast dump PID -o FILE`)");
}

struct error *session_need_thread(const struct session *session, const struct thread **out)
{
    const struct target *target = session->evidence->target;
    if (session->thread >= target->threads.count)
        return error_new("this %s holds no threads", target->kind);
    *out = &target->threads.items[session->thread];
    return NULL;
}

struct error *session_need_registers(const struct session *session, const struct registers **out)
{
    const struct thread *thread = NULL;
    TRY(session_need_thread(session, &thread));
    *out = &thread->registers;
    if (thread->registers.known)
        return NULL;
    return error_remedy(error_new("this %s holds no registers for thread %zu",
                                  session->evidence->target->kind, session->thread),
                        "`k` shows what is known of its stack");
}
