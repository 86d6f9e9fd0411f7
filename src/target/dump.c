#include "target/dump.h"

#include <elf.h>

#include "format/core_notes.h"
#include "format/sparse.h"
#include "target/proc.h"
#include "target/xsave.h"

enum {
    PAGE = 4096,
    CHUNK = 1 << 20,
};

static void note_process(struct buffer *notes, const struct target *target)
{
    const char *command = target->command ? target->command : "";
    struct core_process_info info = {.state_letter = 'R', .pid = (int32_t)target->pid};
    memcpy(info.arguments, command, strnlen(command, sizeof info.arguments - 1));
    vec_each (module, &target->modules)
        if (module->is_main)
            memcpy(info.name, module->name, strnlen(module->name, sizeof info.name - 1));
    core_note_append(notes, "CORE", NT_PRPSINFO, &info, sizeof info);
    if (target->auxv_size)
        core_note_append(notes, "CORE", NT_AUXV, target->auxv, target->auxv_size);

    DEFER(buffer_deinit) struct buffer own = {0};
    struct core_process_extra extra = {sizeof extra, target->all_threads, target->inner_pid,
                                       target->sample_ns};
    buffer_append(&own, &extra, sizeof extra);
    buffer_puts(&own, command);
    core_note_append(notes, CORE_OWNER_HINDCAST, CORE_NOTE_PROCESS, own.data, own.size + 1);
}

static void note_files(struct buffer *notes, const struct target *target)
{
    DEFER(buffer_deinit) struct buffer table = {0}, paths = {0};
    uint64_t header[] = {0, PAGE};
    buffer_extend(&table, sizeof header);
    vec_each (region, &target->regions) {
        if (!region->path || region->path[0] == '[')
            continue;
        uint64_t row[] = {region->start, region->end, region->file_offset / PAGE};
        buffer_append(&table, row, sizeof row);
        buffer_append(&paths, region->path, strlen(region->path) + 1);
        header[0]++;
    }
    memcpy(table.data, header, sizeof header);
    buffer_append(&table, buffer_text(&paths), paths.size);
    core_note_append(notes, "CORE", NT_FILE, table.data, table.size);
}

static void note_status(struct buffer *notes, const struct target *target,
                        const struct thread *thread)
{
    struct {
        struct core_thread_status head;
        struct core_registers registers;
        uint64_t room_for_tail;
    } status = {.head = {.signal = target->crash.signal,
                         .current_signal = (int16_t)target->crash.signal,
                         .id = (int32_t)thread->id}};
    core_registers_encode(target->cpu, &thread->registers, &status.registers);
    if (target->cpu == CPU_X86_64 && thread->call.known)
        status.registers.slot[CORE_X64_ORIG_RAX] = thread->call.number;
    size_t size = sizeof status.head + core_registers_size(target->cpu);
    uint64_t has_others = thread->register_set_count > 0;
    memcpy((char *)&status + size, &has_others, sizeof has_others);
    core_note_append(notes, "CORE", NT_PRSTATUS, &status, size + sizeof has_others);
}

static void note_thread(struct buffer *notes, const struct target *target,
                        const struct thread *thread)
{
    note_status(notes, target, thread);
    for (size_t i = 0; i < thread->register_set_count; i++) {
        const struct register_set *set = &thread->register_sets[i];
        DEFER(buffer_deinit) struct buffer data = {0};
        if (set->type == NT_X86_XSTATE && target->paused_ns) // a live process, so this CPU
            xsave_append_standard(set, &data);
        else
            buffer_append(&data, set->data, set->size);
        core_note_append(notes, set->type == NT_FPREGSET ? "CORE" : "LINUX", set->type, data.data,
                         data.size);
    }
    uint64_t masks[] = {target->code_address_mask, target->code_address_mask};
    if (target->cpu == CPU_AARCH64 && target->code_address_mask)
        core_note_append(notes, "LINUX", NT_ARM_PAC_MASK, masks, sizeof masks);

    struct core_thread_extra extra = {
        .size = sizeof extra,
        .state = (uint8_t)proc_state_letter(thread->state),
        .inner_id = thread->inner_id,
        .known_registers = thread->registers.known,
        .cpu_ns = thread->cpu_ns,
        .sampled_cpu_ns = thread->sampled_cpu_ns,
        .loop = thread->loop,
        .call_number = thread->call.known ? thread->call.number : -1,
    };
    memcpy(extra.call_args, thread->call.args, sizeof extra.call_args);
    DEFER(buffer_deinit) struct buffer own = {0};
    buffer_append(&own, &extra, sizeof extra);
    buffer_puts(&own, thread->name ? thread->name : "");
    core_note_append(notes, CORE_OWNER_HINDCAST, CORE_NOTE_THREAD, own.data, own.size + 1);
}

// Readers take the first thread for the one that crashed.
static void note_threads(struct buffer *notes, const struct target *target)
{
    const struct crash *crash = &target->crash;
    size_t first = crash->happened && crash->thread != NO_THREAD ? crash->thread : 0;
    note_thread(notes, target, &target->threads.items[first]);
    if (crash->signal && (crash->code || crash->reason)) {
        struct {
            struct core_signal_info head;
            char rest[128 - sizeof(struct core_signal_info)];
        } info = {
            .head = {.signal = crash->signal, .code = crash->code, .address = crash->address}};
        core_note_append(notes, "CORE", NT_SIGINFO, &info, sizeof info);
    }
    for (size_t i = 0; i < target->threads.count; i++)
        if (i != first)
            note_thread(notes, target, &target->threads.items[i]);
}

static void plan_region(struct dump *dump, const struct region *region)
{
    struct core_segment segment = {
        .address = region->start,
        .size = region->end - region->start,
        .flags = (region->flags & REGION_READ ? PF_R : 0) |
                 (region->flags & REGION_WRITE ? PF_W : 0) |
                 (region->flags & REGION_EXECUTE ? PF_X : 0),
    };
    DEFER(vec_deinit) range_vec data = {0};
    if (dump->target->ops->dump_extent) {
        segment.stored = dump->target->ops->dump_extent(dump->target, region, &data);
    } else if (region->flags & REGION_READ) {
        segment.stored = segment.size;
        vec_push(&data, (struct range){region->start, region->end});
    }
    // Untouched terabytes, such as a sanitizer's shadow, can pass a file system's limit even as
    // a hole. Readers take what is not stored of anonymous memory as zero or as unknown.
    if (!data.count && segment.stored > UINT32_MAX)
        segment.stored = 0;
    vec_each (range, &data) {
        dump->disk_size += range->end - range->start;
        vec_push(&dump->data, *range);
    }
    vec_push(&dump->segments, segment);
}

struct error *dump_plan(struct target *target, struct dump *out)
{
    *out = (struct dump){.target = target};
    uint16_t machine = core_machine_of_cpu(target->cpu);
    if (!target_has_memory(target) || !target->regions.count || !target->threads.count ||
        machine == EM_NONE)
        return error_remedy(error_new("cannot dump this %s: a core needs the memory and threads of "
                                      "an x86-64 or AArch64 process",
                                      target->kind),
                            "give a process id");
    note_process(&out->notes, target);
    note_files(&out->notes, target);
    note_threads(&out->notes, target);
    vec_each (region, &target->regions)
        plan_region(out, region);
    core_file_lay_out(&out->head, machine, out->notes.size, out->segments.items,
                      out->segments.count);
    out->disk_size += out->head.size + out->notes.size;
    out->size = vec_last(&out->segments)->offset + vec_last(&out->segments)->stored;
    return NULL;
}

static void read_or_zero(struct dump *dump, uint64_t address, char *out, size_t size)
{
    size_t done = 0;
    while ((done += target_read_some(dump->target, address + done, out + done, size - done)) <
           size) {
        size_t gap = MIN(PAGE - (address + done) % PAGE, size - done);
        memset(out + done, 0, gap);
        dump->unreadable += gap;
        done += gap;
    }
}

static struct error *write_failure(void)
{
    return error_remedy(error_errno("cannot write the core"),
                        "name a file on a disk with room, and check `ulimit -f`");
}

struct error *dump_write(struct dump *dump, int fd, const volatile int *cancelled)
{
    struct sparse_writer writer = sparse_writer_on(fd);
    if (!sparse_write(&writer, dump->head.data, dump->head.size) ||
        !sparse_write(&writer, dump->notes.data, dump->notes.size))
        return write_failure();
    SCOPED(free) char *chunk = xmalloc(CHUNK);
    const struct core_segment *segment = dump->segments.items;
    vec_each (range, &dump->data) {
        while (range->start >= segment->address + segment->size)
            segment++;
        if (!sparse_skip_to(&writer, segment->offset + (range->start - segment->address)))
            return write_failure();
        for (uint64_t at = range->start, size; at < range->end; at += size) {
            if (*cancelled)
                return error_remedy(error_new("interrupted; no core was kept"), "run it again");
            size = MIN(range->end - at, (uint64_t)CHUNK);
            read_or_zero(dump, at, chunk, size);
            if (!sparse_write(&writer, chunk, size))
                return write_failure();
        }
    }
    return sparse_skip_to(&writer, dump->size) && sparse_finish(&writer) ? NULL : write_failure();
}

void dump_deinit(struct dump *dump)
{
    buffer_deinit(&dump->head);
    buffer_deinit(&dump->notes);
    vec_deinit(&dump->segments);
    vec_deinit(&dump->data);
}
