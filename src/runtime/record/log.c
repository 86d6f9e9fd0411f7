// Writes records into the ring that the recorder drains.
#include "runtime/record/runtime.h"

enum {
    WAKE_EVERY = 1 << 20, // bytes
    DRAIN_CHECK_NS = 20000000,
    CALL_TIME_CYCLES = 2000000,
};

static uint64_t head, known_tail, woken_at;
static bool is_late_output;
static uint64_t time_logged; // by the time-stamp counter

static void wake_recorder(void)
{
    woken_at = head;
    atomic_fetch_add(&SHARED->log_filled.rings, 1);
    futex_wake_all(&SHARED->log_filled.rings);
}

static bool wait_for_room(uint64_t end)
{
    while (end - known_tail > LOG_SIZE) {
        unsigned seen = atomic_load(&SHARED->log_drained.rings);
        known_tail = atomic_load(&SHARED->log_tail);
        if (end - known_tail <= LOG_SIZE)
            break;
        if (!outside_alive()) {
            ending = END_RECORDER_GONE;
            return false;
        }
        wake_recorder();
        futex_sleep(&SHARED->log_drained.rings, seen, DRAIN_CHECK_NS);
    }
    return true;
}

// Room for a record with this much data; NULL once the recording has ended.
static uint8_t *reserve(size_t size)
{
    uint64_t needed = RECORD_MAX_HEAD + size, offset = head % LOG_SIZE;
    uint64_t skipped = offset + needed >= LOG_SIZE ? LOG_SIZE - offset : 0;
    if ((ending && !is_late_output) || !wait_for_room(head + skipped + needed))
        return NULL;
    if (skipped)
        atomic_store(&SHARED->log_lap_end, head);
    head += skipped;
    return LOG + head % LOG_SIZE;
}

static void publish(const uint8_t *end)
{
    head += end - (LOG + head % LOG_SIZE);
    atomic_store_explicit(&SHARED->log_head, head, memory_order_release);
    if (head - woken_at >= WAKE_EVERY)
        wake_recorder();
}

static bool try_record(enum record_kind kind, size_t count, const uint64_t *fields,
                       const void *data, size_t size)
{
    uint8_t *out = reserve(size);
    if (!out)
        return false;
    out = record_put_head(out, kind, count, fields, size);
    if (size && !safe_copy(out, data, size))
        return false;
    publish(out + size);
    return true;
}

// At once, so that a recording that ends on some output ends right there.
static void show_output(uint64_t stream, uint64_t address, uint64_t size)
{
    const struct volatile_range *range = volatile_at(address);
    CONTROL->word[0] = stream;
    CONTROL->word[1] = address + (range ? range->shadow : 0);
    CONTROL->word[2] = size;
    ask(REQUEST_WRITTEN);
}

void log_record(enum record_kind kind, size_t count, const uint64_t *fields, const void *data,
                size_t size)
{
    if (try_record(kind, count, fields, data, size) && kind == RECORD_OUTPUT &&
        SHARED->watch_output)
        show_output(fields[0], size ? (uint64_t)data : fields[1], size ? size : fields[2]);
}

void log_late_output(unsigned stream, const uint8_t *bytes, uint64_t size)
{
    is_late_output = true;
    for (uint64_t done = 0; done < size && ending != END_RECORDER_GONE; done += RECORD_MAX_DATA)
        log_record(RECORD_OUTPUT, FIELDS(stream), bytes + done, MIN(size - done, RECORD_MAX_DATA));
    is_late_output = false;
}

// A stop takes a place on the clock too.
static uint64_t ticks_since_last_stop(void)
{
    uint64_t now = clock_now(), ticks = now - SHARED->clock;
    clock_advance(1);
    SHARED->clock = now + 1;
    return ticks;
}

void log_interrupt(const struct thread *t)
{
    LOG_EFFECT(RECORD_INTERRUPT, ticks_since_last_stop(), checksum_registers(&t->cpu), t->place,
               t->cpu.pc, t->cpu.gpr[RSP], t->place == PLACE_STRING ? t->cpu.gpr[RCX] : 0);
}

void log_note_wait(const struct thread *t)
{
    if (ending)
        return;
    atomic_store_explicit(&SHARED->wait.ticks, clock_now() - SHARED->clock, memory_order_release);
    atomic_store_explicit(&SHARED->wait.checksum, checksum_registers(&t->cpu),
                          memory_order_release);
    atomic_store_explicit(&SHARED->wait.pc, t->cpu.pc, memory_order_release);
    atomic_store_explicit(&SHARED->wait.sp, t->cpu.gpr[RSP], memory_order_release);
    atomic_store_explicit(&SHARED->wait.head, head, memory_order_release);
}

void log_call(const struct thread *t, long number, long result)
{
    LOG_EFFECT(RECORD_CALL, ticks_since_last_stop(), checksum_registers(&t->cpu), number,
               zigzag(result), t->cpu.flags & CALL_FLAGS);
    if (time_is_due(CALL_TIME_CYCLES))
        log_time();
}

void log_instruction(const struct thread *t)
{
    LOG_EFFECT(RECORD_INSTRUCTION, ticks_since_last_stop(), checksum_place(&t->cpu));
}

void log_bytes(uint64_t address, const void *bytes, uint64_t size, enum write_source source)
{
    uint64_t most = RECORD_MAX_DATA;
    for (uint64_t done = 0; done < size;) {
        uint64_t part = MIN(size - done, most - (address + done) % GUEST_PAGE);
        if (try_record(RECORD_WRITE, FIELDS(address + done, source), (const char *)bytes + done,
                       part))
            done += part;
        else if (most > GUEST_PAGE)
            most = GUEST_PAGE; // find out how far it can be read
        else
            return;
    }
}

void log_memory(uint64_t address, uint64_t size, enum write_source source)
{
    log_bytes(address, (const void *)address, size, source);
}

void log_registers(const struct thread *t, uint32_t words)
{
    uint64_t values[WORD_COUNT];
    size_t count = 0;
    for (unsigned i = 0; i < WORD_COUNT; i++)
        if (words >> i & 1)
            values[count++] = t->cpu.word[i];
    log_record(RECORD_REGISTERS, FIELDS(words), values, count * sizeof *values);
}

void log_vectors(const struct xsave_area *area)
{
    struct packed_vectors packed;
    vectors_pack(&xsave_layout, area, &packed);
    log_record(RECORD_VECTORS, NO_FIELDS, &packed, sizeof packed);
}

void log_name(const struct thread *t)
{
    size_t length = 0;
    while (length < sizeof t->name && t->name[length])
        length++;
    log_record(RECORD_NAME, NO_FIELDS, t->name, length);
}

void log_thread_start(const struct thread *t)
{
    log_record(RECORD_THREAD_START, FIELDS(t->slot, t->tid), &t->cpu, sizeof t->cpu);
}

bool time_is_due(uint64_t cycles)
{
    return __builtin_ia32_rdtsc() - time_logged > cycles;
}

uint64_t clock_read(int clock)
{
    struct timespec now = {0};
    long (*in_vdso)(long, struct timespec *) = (void *)SHARED->vdso_clock_gettime;
    if (in_vdso)
        in_vdso(clock, &now);
    else
        SYS(clock_gettime, clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void log_time(void)
{
    time_logged = __builtin_ia32_rdtsc();
    LOG_EFFECT(RECORD_TIME, clock_read(CLOCK_REALTIME));
}
