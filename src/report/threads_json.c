#include "report/threads.h"
#include "threads/signature.h"

static void write_id(struct json *json, const char *key, int64_t id)
{
    if (id)
        json_int(json, key, id);
    else
        json_null(json, key);
}

static void write_wait(struct json *json, const struct triage *triage,
                       const struct lock_wait *blocked)
{
    const struct wait *wait = &blocked->wait;
    if (wait->kind == WAIT_NONE) {
        json_null(json, "waits_for");
        return;
    }
    json_begin_object(json, "waits_for");
    json_string(json, "kind", wait_kind_name(wait->kind));
    if (wait->address)
        json_address(json, "address", wait->address);
    else
        json_null(json, "address");
    json_string(json, "name", wait->name);
    if (wait->owner == NO_THREAD) {
        write_id(json, "owner", wait->owner_id);
        json_null(json, "owner_index");
    } else {
        write_id(json, "owner", triage->threads.items[wait->owner].thread->id);
        json_uint(json, "owner_index", wait->owner);
    }
    json_bool(json, "timed", wait->timed);
    write_id(json, "readers", blocked->readers);
    json_end_object(json);
}

static void write_thread(struct json *json, const struct triage *triage,
                         const struct triaged_thread *thread)
{
    write_id(json, "id", thread->thread->id);
    json_string(json, "name", thread->thread->name);
    json_string(json, "label", thread->thread->label);
    json_uint(json, "process", thread->thread->process);
    json_string(json, "class", thread_class_name(thread->class));
    json_string(json, "role", thread->reading.role);
    json_string(json, "pool", thread->reading.pool);
    json_uint(json, "group", thread->group);
    write_wait(json, triage, &thread->blocked);
    json_string(json, "awaits", thread->awaits);
    json_string(json, "stack_end", stack_end_name(thread->stack.end));
    json_frames(json, "frames", thread->stack.frames, thread->stack.count);
}

static void write_ids(struct json *json, const char *key, const struct triage *triage,
                      const index_vec *threads)
{
    json_begin_array(json, key);
    vec_each (index, threads)
        write_id(json, NULL, triage->threads.items[*index].thread->id);
    json_end_array(json);
}

static void write_findings(struct json *json, const char *key, const struct triage *triage,
                           const finding_vec *findings)
{
    json_begin_array(json, key);
    vec_each (finding, findings) {
        json_begin_object(json, NULL);
        json_string(json, "kind", finding->kind);
        json_string(json, "signature", finding_signature(triage, finding).text);
        json_string(json, "summary", finding->summary);
        write_ids(json, "threads", triage, &finding->threads);
        write_ids(json, "behind", triage, &finding->behind);
        json_begin_array(json, "thread_indices");
        vec_each (index, &finding->threads)
            json_uint(json, NULL, *index);
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_target(struct json *json, const struct target *target)
{
    json_begin_object(json, "target");
    json_string(json, "kind", target->kind);
    write_id(json, "pid", target->pid);
    json_string(json, "command", target->command);
    json_string(json, "cpu", target->cpu == CPU_UNKNOWN ? NULL : cpu_info(target->cpu)->name);
    write_id(json, "paused_ns", (int64_t)target->paused_ns);
    json_end_object(json);
}

static void write_exceptions(struct json *json, const struct managed_exception *exception)
{
    json_begin_array(json, "exceptions");
    for (; exception; exception = exception->inner) {
        json_begin_object(json, NULL);
        json_string(json, "type", exception->type);
        json_string(json, "message", exception->message);
        json_frames(json, "frames", exception->stack.frames, exception->stack.count);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_crash(struct json *json, const struct triage *triage)
{
    const struct crash *crash = &triage->target->crash;
    if (!crash->happened) {
        json_null(json, "crash");
        return;
    }
    json_begin_object(json, "crash");
    json_string(json, "name", crash->name);
    write_id(json, "signal", crash->signal);
    json_string(json, "reason", crash->reason);
    if (crash->has_address)
        json_address(json, "address", crash->address);
    else
        json_null(json, "address");
    if (triage->unhandled)
        write_exceptions(json, triage->unhandled);
    json_end_object(json);
}

void threads_json(struct json *json, const struct triage *triage,
                  const struct thread_json_extra *extra)
{
    write_target(json, triage->target);
    write_crash(json, triage);
    write_findings(json, "findings", triage, &triage->findings);
    write_findings(json, "observations", triage, &triage->observations);
    json_strings(json, "notes", &triage->target->notes);
    json_begin_array(json, "threads");
    for (size_t i = 0; i < triage->threads.count; i++) {
        if (extra && extra->chosen && !extra->chosen[i])
            continue;
        json_begin_object(json, NULL);
        write_thread(json, triage, &triage->threads.items[i]);
        if (extra)
            extra->write(json, i, extra->context);
        json_end_object(json);
    }
    json_end_array(json);
}
