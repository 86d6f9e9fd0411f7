// Instructions that touch volatile memory. The first time, one faults and is translated again in a
// careful form, which runs against the shadow: what it reads is copied in first, and logged if a
// replay would not know it; what it writes is copied out afterwards.
#include "runtime/record/runtime.h"

enum {
    LINE = 64,
    LARGEST_ACCESS = 64,
    SITE_BUCKETS = 4096,
    QUIET_RUNS = 4096, // after this many ordinary accesses, a site is cheaper to fault again
    OPCODE_MOVS = 0xa4,
    OPCODE_STOS = 0xaa,
};

// The write of the instruction that is running. No thread switch can come before its commit.
static struct {
    uint64_t address, size; // size is 0 for ordinary memory
    int64_t alias, shadow;
    unsigned flags;
    struct cpu_state cpu;
    uint8_t before[LARGEST_ACCESS];
} store;

static uint16_t quiet_runs[SITE_BUCKETS];
static uint64_t awkward_sites[256]; // careful already, and faulting all the same

static bool all_zero(const uint64_t *words, size_t count)
{
    uint64_t any = 0;
    for (size_t i = 0; i < count; i++)
        any |= words[i];
    return !any;
}

// Compares whole words within one page, and logs the span that differs.
static bool refresh_words(struct thread *t, const struct volatile_range *range, uint64_t start,
                          uint64_t end, bool *stopped)
{
    uint64_t real[GUEST_PAGE / 8], *shadow = (uint64_t *)(start + range->shadow);
    size_t first = 0, count = (end - start) / 8;
    if (!safe_copy_words(real, (const void *)(start + range->alias), end - start))
        return false;
    while (first < count && real[first] == shadow[first])
        first++;
    while (count > first && real[count - 1] == shadow[count - 1])
        count--;
    if (first == count)
        return true;
    // A line that was never read is likely the first of many: take its whole page.
    const uint64_t *line = (const uint64_t *)ALIGN_DOWN((uint64_t)&shadow[first], LINE);
    if (end - start < GUEST_PAGE && all_zero(line, LINE / 8))
        return refresh_words(t, range, page_down(start), page_down(start) + GUEST_PAGE, stopped);
    if (!*stopped)
        log_interrupt(t);
    *stopped = true;
    memcpy(&shadow[first], &real[first], (count - first) * 8);
    log_bytes(start + first * 8, &real[first], (count - first) * 8, WRITE_BY_OTHERS);
    return true;
}

bool volatile_refresh(struct thread *t, uint64_t start, uint64_t end, bool stopped)
{
    end = ALIGN_UP(end, 8);
    const struct volatile_range *range;
    for (uint64_t at = ALIGN_DOWN(start, 8); (range = volatile_next(at, end));) {
        at = MAX(at, range->start);
        uint64_t next = MIN(end, page_down(at) + GUEST_PAGE);
        if (!refresh_words(t, range, at, next, &stopped))
            return false;
        at = next;
    }
    return true;
}

static bool set_careful(struct thread *t, bool wanted)
{
    awkward_sites[t->cpu.pc % COUNT_OF(awkward_sites)] = 0;
    CONTROL->word[0] = t->cpu.pc;
    CONTROL->word[1] = wanted;
    return ask_or_end(t, REQUEST_CAREFUL) && CONTROL->word[0];
}

bool fault_is_ours(struct thread *t)
{
    const siginfo_t *info = &t->fault.info;
    uint64_t address = (uint64_t)info->si_addr;
    if (info->si_signo != SIGSEGV || info->si_code != SEGV_ACCERR)
        return false;
    if (!volatile_at(address))
        return guards_open(address, address + 1);
    uint64_t *known = &awkward_sites[t->cpu.pc % COUNT_OF(awkward_sites)];
    if (*known != t->cpu.pc && (set_careful(t, true) || ending))
        return true;
    *known = t->cpu.pc;
    return window_open(t, address);
}

// Raises the fault that an access to the alias has just had.
static void pass_fault_on(struct thread *t, uint64_t address, int64_t alias)
{
    uint64_t faulted = (uint64_t)t->fault.info.si_addr - alias;
    t->fault.address = MAX(address, faulted);
    t->fault.info.si_addr = (void *)t->fault.address;
    deliver_fault(t);
}

// Whether the bytes are one run of volatile memory that allows the access, and are refreshed if it
// reads. Otherwise the instruction runs as it is, and faults into a window or a signal.
static bool prepare_run(struct thread *t, const struct volatile_range *first, uint64_t start,
                        uint64_t end, unsigned flags)
{
    int needed = flags & OPERAND_WRITE ? PROT_WRITE : PROT_READ | PROT_WRITE | PROT_EXEC;
    for (uint64_t at = start; at < end;) {
        const struct volatile_range *range = volatile_at(at);
        if (!range || range->alias != first->alias || range->shadow != first->shadow ||
            !(range->access & needed))
            return false;
        at = range->end;
    }
    return !window_count &&
           (!(flags & (OPERAND_READ | OPERAND_MASKED)) || volatile_refresh(t, start, end, false));
}

static void run_as_it_is(struct thread *t, const struct exit_record *record)
{
    if (++quiet_runs[record->pc % SITE_BUCKETS] < QUIET_RUNS) {
        go_on_at(exit_link(record));
        return;
    }
    quiet_runs[record->pc % SITE_BUCKETS] = 0;
    set_careful(t, false);
    thread_continue(t);
}

void exit_access(struct thread *t, const struct exit_record *record)
{
    const struct operand *operand = &record->operand[0];
    uint64_t start = hot.address = operand_address(operand, &t->cpu), end = start + operand->size;
    const struct volatile_range *range = volatile_next(start, end);
    store.size = 0;
    if (!range) {
        run_as_it_is(t, record);
        return;
    }
    quiet_runs[record->pc % SITE_BUCKETS] = 0;
    if ((operand->flags & OPERAND_WRITE && operand->size > LARGEST_ACCESS) ||
        !prepare_run(t, range, start, end, operand->flags)) {
        go_on_at(exit_link(record));
        return;
    }
    if (operand->flags & OPERAND_WRITE) {
        store.address = start;
        store.size = end - start;
        store.alias = range->alias;
        store.shadow = range->shadow;
        store.flags = operand->flags;
        store.cpu = t->cpu;
        memcpy(store.before, (const void *)(start + range->shadow), store.size);
    }
    hot.address += range->shadow;
    go_on_at(exit_link(record));
}

// 1 when written, 0 if another process got in between, -1 after a fault.
static int write_out(void)
{
    uint8_t *real = (uint8_t *)(store.address + store.alias), after[LARGEST_ACCESS];
    memcpy(after, (const void *)(store.address + store.shadow), store.size);
    if (store.flags & OPERAND_ATOMIC)
        return safe_exchange(real, store.before, after, store.size);
    bool written = true;
    if (store.flags & OPERAND_MASKED) {
        for (size_t i = 0; i < store.size && written; i++)
            written = after[i] == store.before[i] || safe_copy(real + i, after + i, 1);
    } else if (store.size <= 8 && !(store.size & (store.size - 1))) {
        written = safe_store(real, after, store.size);
    } else {
        written = store.size % 8 ? safe_copy(real, after, store.size)
                                 : safe_copy_words(real, after, store.size);
    }
    return written ? 1 : -1;
}

void exit_commit(struct thread *t, const struct exit_record *record)
{
    int outcome = store.size ? write_out() : 1;
    if (outcome > 0) {
        go_on_at(exit_link(record));
        return;
    }
    t->cpu = store.cpu;
    memcpy((void *)(store.address + store.shadow), store.before, store.size);
    if (outcome < 0)
        pass_fault_on(t, store.address, store.alias);
    thread_continue(t);
}

static bool fill(uint8_t *to, const uint64_t *value, size_t width, size_t size)
{
    // A forward copy onto itself repeats the first element.
    return safe_copy(to, value, width) && safe_copy(to + width, to, size - width);
}

// A forward movs or stos, all at once. False if it must run as it is after all.
static bool run_string(struct thread *t, const struct exit_record *record, uint64_t size)
{
    uint64_t *gpr = t->cpu.gpr, from = gpr[RSI], to = gpr[RDI];
    bool copies = (record->detail & ~1) == OPCODE_MOVS;
    const struct volatile_range *source = copies ? volatile_next(from, from + size) : NULL;
    const struct volatile_range *target = volatile_next(to, to + size);
    if ((source && !prepare_run(t, source, from, from + size, OPERAND_READ)) ||
        (target && !prepare_run(t, target, to, to + size, OPERAND_WRITE)))
        return false;
    uint8_t *logical = (uint8_t *)(to + (target ? target->shadow : 0));
    bool done = copies ? safe_copy(logical, (void *)(from + (source ? source->shadow : 0)), size)
                       : fill(logical, &gpr[RAX], record->operand[0].size, size);
    if (!done || (target && !safe_copy((void *)(to + target->alias), logical, size)))
        return false;
    gpr[RDI] += size;
    gpr[RSI] += copies ? size : 0;
    if (record->operand[0].flags & OPERAND_REPEATED)
        gpr[RCX] = 0;
    t->cpu.pc += record->length;
    return true;
}

void exit_string(struct thread *t, const struct exit_record *record)
{
    const struct operand *first = &record->operand[0];
    uint64_t count = first->flags & OPERAND_REPEATED ? t->cpu.gpr[RCX] : 1;
    uint64_t size = MIN(count, (uint64_t)1 << 40) * first->size;
    bool simple = ((record->detail & ~1) == OPCODE_MOVS || (record->detail & ~1) == OPCODE_STOS) &&
                  !(t->cpu.flags & FLAG_DIRECTION) && !(first->flags & OPERAND_32_BIT);
    bool touches = false;
    for (unsigned i = 0; i < record->operand_count; i++) {
        uint64_t start = operand_address(&record->operand[i], &t->cpu);
        touches |= volatile_next(start, start + size) != NULL;
    }
    if (!touches) {
        run_as_it_is(t, record);
        return;
    }
    quiet_runs[record->pc % SITE_BUCKETS] = 0;
    if (simple && run_string(t, record, size))
        thread_continue(t);
    else
        go_on_at(exit_link(record));
}
