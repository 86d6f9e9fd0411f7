// The slow way for an instruction to touch volatile memory, for those that access.c cannot run
// against the shadow: stack operations, gathers, bit strings, string scans, accesses across a
// mapping's edge. Each page that it faults on is opened as a private copy, the instruction runs
// as a single step, and what it changed is copied out.
#include "runtime/record/runtime.h"

enum {
    MOST_WINDOWS = 40, // a gather or scatter may need 32
    FAULT_WAS_WRITE = 2,
    WORDS = GUEST_PAGE / 8,
};

unsigned window_count;
bool window_is_new;
static uint64_t pages[MOST_WINDOWS];
static uint64_t (*before)[WORDS];
static struct cpu_state cpu_before;

static bool is_open(uint64_t page)
{
    for (unsigned i = 0; i < window_count; i++)
        if (pages[i] == page)
            return true;
    return false;
}

bool window_open(struct thread *t, uint64_t address)
{
    uint64_t page = page_down(address);
    const struct volatile_range *range = volatile_at(page);
    if (!(range->access & (t->fault.error & FAULT_WAS_WRITE ? PROT_WRITE : ~0)) || is_open(page))
        return false;
    if (window_count == MOST_WINDOWS) // a repeated instruction, which has moved on
        windows_close(t);
    if (!volatile_refresh(t, page, page + GUEST_PAGE, false)) {
        t->fault.info.si_addr = (void *)(t->fault.address = address);
        return false;
    }
    if ((!before && !(before = own_lasting_memory(MOST_WINDOWS * sizeof *before))) ||
        SYS(mprotect, page, GUEST_PAGE, PROT_READ | PROT_WRITE)) {
        end_recording(t, END_NO_MEMORY, 0);
        return true;
    }
    memcpy(before[window_count], (const void *)(page + range->shadow), GUEST_PAGE);
    memcpy((void *)page, before[window_count], GUEST_PAGE);
    if (!(range->access & PROT_WRITE))
        SYS(mprotect, page, GUEST_PAGE, PROT_READ);
    pages[window_count++] = page;
    cpu_before = t->cpu;
    return window_is_new = true;
}

static bool is_locked(uint64_t pc)
{
    uint8_t byte = 0;
    while (guest_read(&byte, pc++, 1) && ((byte & 0xfc) == 0x64 || (byte & 0xfe) == 0xf2))
        ;
    return byte == 0xf0;
}

static uint64_t changed_bytes(uint64_t old, uint64_t now)
{
    uint64_t mask = 0;
    for (uint64_t byte = 0xff; byte; byte <<= 8)
        mask |= (old ^ now) & byte ? byte : 0;
    return mask;
}

// False if the write had to be atomic and another process got in between.
static bool write_word(uint64_t address, uint64_t old, uint64_t now, bool atomic)
{
    const struct volatile_range *range = volatile_at(address);
    uint64_t *real = (uint64_t *)(address + range->alias), mask = changed_bytes(old, now);
    uint64_t *shadow = (uint64_t *)(address + range->shadow);
    for (uint64_t merged = now; !safe_exchange(real, &old, &merged, sizeof old);) {
        if (atomic)
            return false;
        safe_copy_words(&old, real, sizeof old);
        merged = (old & ~mask) | (now & mask);
    }
    *shadow = (*shadow & ~mask) | (now & mask);
    return true;
}

void windows_close(struct thread *t)
{
    if (!window_count)
        return;
    const struct fault fault = t->fault; // which may be about to be delivered
    bool atomic = is_locked(cpu_before.pc), undone = false;
    for (unsigned i = 0; i < window_count; i++) {
        const uint64_t *now = (const uint64_t *)pages[i];
        for (unsigned word = 0; word < WORDS && !undone; word++) {
            if (now[word] == before[i][word])
                continue;
            undone = !write_word((uint64_t)&now[word], before[i][word], now[word], atomic);
            atomic = false;
        }
        SYS(mmap, pages[i], GUEST_PAGE, PROT_NONE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1);
    }
    if (undone)
        t->cpu = cpu_before;
    t->fault = fault;
    window_count = 0;
    window_is_new = false;
}
