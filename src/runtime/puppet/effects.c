// Reads the log and applies the effects that follow a stop.
#include <asm/prctl.h>

#include "runtime/puppet/puppet.h"

#define THREADS ((struct puppet_thread *)(home + HOME_SPARE))

struct record next_stop;

static uint64_t log_size, log_offset;
static struct puppet_thread *running;

static struct puppet_thread *thread_in(uint64_t slot)
{
    if (slot >= MAX_THREADS)
        diverge(DIVERGED_RECORD, 0, 0);
    return &THREADS[slot];
}

static void load_segments(void)
{
    if (SHARED->has_fsgsbase) {
        __asm__ volatile("wrfsbase %0; wrgsbase %1"
                         :
                         : "r"(hot.cpu->fs_base), "r"(hot.cpu->gs_base));
    } else {
        SYS(arch_prctl, ARCH_SET_FS, hot.cpu->fs_base);
        SYS(arch_prctl, ARCH_SET_GS, hot.cpu->gs_base);
    }
}

// The guest may have set them with instructions of its own.
static void save_segments(void)
{
    if (SHARED->has_fsgsbase)
        __asm__ volatile("rdfsbase %0; rdgsbase %1"
                         : "=r"(hot.cpu->fs_base), "=r"(hot.cpu->gs_base));
}

void save_running_thread(void)
{
    if (!running)
        return;
    save_segments();
    running->cpu = *hot.cpu;
    vectors_save(&xsave_layout, &running->vectors);
}

int32_t running_thread_id(void)
{
    return running ? running->id : 0;
}

static void switch_to(struct puppet_thread *thread)
{
    save_running_thread();
    running = thread;
    *hot.cpu = thread->cpu;
    vectors_load(&xsave_layout, &thread->vectors);
    load_segments();
}

static void start_thread(const struct record *record)
{
    struct puppet_thread *thread = thread_in(record->field[0]);
    if (record->size != sizeof thread->cpu)
        diverge(DIVERGED_RECORD, 0, 0);
    if (thread == running)
        running = NULL;
    memcpy(&thread->cpu, record->data, sizeof thread->cpu);
    thread->id = (int32_t)record->field[1];
    thread->cpu.flags = (thread->cpu.flags & FLAGS_CHANGEABLE) | FLAGS_ALWAYS;
    vectors_save(&xsave_layout, &thread->vectors);
}

static void set_registers(const struct record *record)
{
    bool segments = record->field[0] >> WORD_FS;
    size_t at = 0;
    if (segments)
        save_segments();
    for (unsigned word = 0; word < WORD_COUNT && at + 8 <= record->size; word++) {
        if (record->field[0] >> word & 1) {
            __builtin_memcpy(&hot.cpu->word[word], record->data + at, 8);
            at += 8;
        }
    }
    hot.cpu->flags = (hot.cpu->flags & FLAGS_CHANGEABLE) | FLAGS_ALWAYS;
    if (segments)
        load_segments();
}

static void set_vectors(const struct record *record)
{
    struct packed_vectors packed;
    struct xsave_area area;
    vectors_initial(&area);
    if (record->size == sizeof packed)
        vectors_unpack(&xsave_layout, memcpy(&packed, record->data, sizeof packed), &area);
    vectors_load(&xsave_layout, &area);
}

static void check_output(uint64_t address, uint64_t size, uint64_t expected)
{
    uint64_t sum = 0;
    for (uint64_t at = address, next; at < address + size; at = next) {
        next = MIN(address + size, page_down(at) + GUEST_PAGE);
        sum += checksum_bytes((const uint8_t *)at, next - at);
    }
    if (sum != expected)
        diverge(DIVERGED_OUTPUT, 0, address);
}

static void write_output(const struct record *record)
{
    uint32_t stream = (uint32_t)record->field[0];
    const void *bytes = record->size ? record->data : (const void *)record->field[1];
    uint64_t size = record->size ? record->size : record->field[2];
    if (size > OUTPUT_BUFFER_SIZE)
        diverge(DIVERGED_RECORD, 0, 0);
    if (!record->size)
        check_output(record->field[1], size, record->field[3]);
    if (!SHARED->wants_output)
        return;
    if (SHARED->output_size &&
        (stream != SHARED->output_stream || SHARED->output_size + size > OUTPUT_BUFFER_SIZE))
        request(REQUEST_OUTPUT);
    SHARED->output_stream = stream;
    memcpy(SHARED->output + SHARED->output_size, bytes, size);
    SHARED->output_size += (uint32_t)size;
}

static void apply(const struct record *record)
{
    switch (record->kind) {
    case RECORD_WRITE ... RECORD_DISCARD:
        hits_begin_effect(record);
        apply_to_memory(record);
        hits_finish();
        break;
    case RECORD_THREAD_START:
        start_thread(record);
        break;
    case RECORD_SWITCH:
        switch_to(thread_in(record->field[0]));
        break;
    case RECORD_REGISTERS:
        set_registers(record);
        break;
    case RECORD_VECTORS:
        set_vectors(record);
        break;
    case RECORD_OUTPUT:
        write_output(record);
        break;
    case RECORD_IMAGE:
        clock_advance(record->field[0] - clock_now());
        break;
    default: // the engine's business
        break;
    }
}

void apply_effects(void)
{
    for (;;) {
        SHARED->applied = log_offset;
        if (log_offset == log_size) {
            request(REQUEST_RECORDS);
            next_stop.kind = 0;
            if (!CONTROL->word[0])
                return;
            log_size = CONTROL->word[0];
            SHARED->applied = log_offset = CONTROL->word[1];
        }
        const uint8_t *next = record_get(LOG + log_offset, LOG + log_size, &next_stop);
        if (!next)
            diverge(DIVERGED_RECORD, 0, 0);
        log_offset = next - LOG;
        if (record_is_stop(next_stop.kind))
            break;
        apply(&next_stop);
    }
    next_stop.field[STOP_TICKS] += clock_now();
}
