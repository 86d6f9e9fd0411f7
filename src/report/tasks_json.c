#include "report/tasks.h"

static void write_count(struct json *json, const char *key, int64_t value, int64_t unknown)
{
    if (value == unknown)
        json_null(json, key);
    else
        json_int(json, key, value);
}

static void write_address(struct json *json, const char *key, uint64_t address, bool known)
{
    if (known)
        json_address(json, key, address);
    else
        json_null(json, key);
}

static void write_chain(struct json *json, const struct recovered_chain *chain)
{
    json_begin_object(json, "restore");
    json_address(json, "sp", chain->sp);
    json_address(json, "pc", chain->pc);
    json_end_object(json);
    json_uint(json, "doubtful", chain->doubtful);
    json_string(json, "inside", chain->inside);
}

static void write_recovery(struct json *json, const struct kernel_task *task)
{
    if (task->chain_count) {
        write_chain(json, task->chains);
    } else {
        json_null(json, "restore");
        json_null(json, "doubtful");
        json_null(json, "inside");
    }
    json_begin_array(json, "alternatives");
    for (size_t i = 1; i < task->chain_count; i++) {
        json_begin_object(json, NULL);
        write_chain(json, &task->chains[i]);
        json_frames(json, "frames", task->chains[i].stack.frames, task->chains[i].stack.count);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_stack(struct json *json, const struct kernel_task *task)
{
    static const char *const markers[] = {NULL, "intact", "overwritten"};
    static const char *const roles[] = {NULL, "live", "stale", "other"};
    json_begin_object(json, "stack");
    write_address(json, "start", task->stack_start, task->stack_start);
    write_count(json, "size", (int64_t)task->stack_size, 0);
    write_count(json, "used", (int64_t)task->stack_used, 0);
    json_string(json, "end_marker", markers[task->end_marker]);
    if (task->words) {
        json_begin_array(json, "words");
        for (size_t i = 0; i < task->word_count; i++) {
            json_begin_object(json, NULL);
            json_address(json, "address", task->words[i].address);
            json_address(json, "value", task->words[i].value);
            json_string(json, "symbol", task->words[i].symbol);
            json_string(json, "record", roles[task->words[i].role]);
            json_end_object(json);
        }
        json_end_array(json);
    }
    json_end_object(json);
}

static void write_task(struct json *json, size_t index, void *context)
{
    static const char *const user_modes[] = {"no", "possible", "likely", "yes"};
    const struct kernel_task *task =
        &((const struct tasks_view *)context)->dump->tasks.items[index];
    write_address(json, "address", task->address, task->address);
    write_count(json, "pid", task->pid, TASK_UNKNOWN);
    write_count(json, "tgid", task->tgid, TASK_UNKNOWN);
    write_count(json, "uid", task->uid, TASK_UNKNOWN);
    write_address(json, "flags", (uint64_t)task->flags, task->flags != TASK_UNKNOWN);
    json_string(json, "state", task->state ? (char[]){task->state, '\0'} : NULL);
    write_count(json, "cpu", task->cpu, TASK_UNKNOWN);
    json_bool(json, "on_cpu", task->on_cpu);
    json_string(json, "user_mode", task->on_cpu ? user_modes[task->user_mode] : NULL);
    write_stack(json, task);
    write_recovery(json, task);
}

static void write_kernel(struct json *json, const struct kernel_dump *dump)
{
    json_begin_object(json, "kernel");
    json_string(json, "release", dump->release);
    write_count(json, "cpus", dump->cpu_count, 0);
    write_count(json, "page_size", dump->page_size, 0);
    write_count(json, "address_bits", dump->address_bits, 0);
    write_address(json, "ram_base", dump->ram_base, dump->has_ram_base);
    json_string(json, "panic", dump->panic);
    json_end_object(json);
}

void tasks_json(struct json *json, const struct tasks_view *view, bool with_log)
{
    write_kernel(json, view->dump);
    threads_json(json, view->triage,
                 &(struct thread_json_extra){write_task, (void *)view, view->chosen});
    if (!with_log)
        return;
    json_begin_array(json, "log");
    vec_each (line, &view->dump->log) {
        json_begin_object(json, NULL);
        json_uint(json, "time_ns", line->time_ns);
        json_uint(json, "level", line->level);
        json_string(json, "text", line->text);
        json_end_object(json);
    }
    json_end_array(json);
}
