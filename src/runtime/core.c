#include "runtime/core.h"

#include "runtime/bell.h"

enum {
    LIVENESS_CHECK_NS = 20000000
};

struct hot hot __attribute__((section(".bss.hot"), aligned(64)));
struct xsave_layout xsave_layout;
int zone_advice;

static uint64_t clock_base; // the clock is this, less the counters
static uint64_t zone_mapped[ZONE_COUNT];
static struct spin_history spin_history;

bool core_start(int memory_fd)
{
    bool mapped = !SYS(mprotect, TABLES, HOME_LOG - HOME_TABLES, PROT_READ);
    for (size_t i = 0; i < ZONE_COUNT; i++)
        mapped &= !sys_failed(SYS(mmap, home + HOME_SEEDS + i * GUEST_PAGE, GUEST_PAGE,
                                  PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, memory_fd,
                                  HOME_SIZE + i * ZONE_SIZE));
    SYS(close, memory_fd);
    hot.leave = (uint64_t)runtime_leave_cache;
    return mapped;
}

void go_to(enum table table)
{
    hot.target = hot.cpu->pc;
    hot.next = TABLES->slot[table][hot.target % TABLE_SLOTS];
}

void go_on_at(uint64_t address)
{
    hot.resume = address;
    hot.next = (uint64_t)runtime_resume;
}

uint64_t exit_link(const struct exit_record *record)
{
    return (uint64_t)record + record->link;
}

uint64_t exit_pc(const struct exit_record *record)
{
    bool indirect = record->kind == EXIT_MISS || record->kind == EXIT_STEP_INDIRECT;
    return indirect ? hot.target : record->pc;
}

uint64_t clock_now(void)
{
    uint64_t left = 0;
#pragma GCC unroll 16
    for (unsigned i = 0; i < COUNTER_COUNT; i++)
        left += hot.counter[i];
    return clock_base - left;
}

void clock_advance(uint64_t amount)
{
    clock_base += amount;
}

void clock_allow(unsigned counter, uint64_t ticks)
{
    clock_base += ticks + 1 - hot.counter[counter];
    hot.counter[counter] = ticks + 1;
}

void clock_untake(const struct exit_record *record)
{
    hot.counter[counter_for(record->pc)] = 1;
}

void go_through_tick(const struct exit_record *record)
{
    if (record->kind == EXIT_TICK_TAKEN)
        hot.counter[counter_for(record->pc)]--;
    go_on_at(exit_link(record));
}

bool outside_alive(void)
{
    return atomic_load_explicit(&CONTROL->alive.word, memory_order_relaxed) & FUTEX_TID_MASK;
}

void zones_unmap(void)
{
    for (unsigned i = 0; i < ZONE_COUNT; i++) {
        if (zone_mapped[i])
            SYS(munmap, zone_mapped[i], ZONE_SIZE);
        zone_mapped[i] = 0;
    }
}

// An old size of 0 makes mremap map the seed's file once more, so no descriptor has to stay open.
static bool map_zone(size_t index, uint64_t address)
{
    long reserved = SYS(mmap, address, ZONE_SIZE, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_NORESERVE, -1);
    if (sys_failed(reserved))
        return false;
    if (sys_failed(SYS(mremap, home + HOME_SEEDS + index * GUEST_PAGE, 0, ZONE_SIZE,
                       MREMAP_MAYMOVE | MREMAP_FIXED, address))) {
        SYS(munmap, address, ZONE_SIZE);
        return false;
    }
    if (zone_advice)
        SYS(madvise, address, ZONE_SIZE, zone_advice);
    zone_mapped[index] = address;
    return true;
}

static bool follow_zones(void)
{
    const uint64_t *wanted = CONTROL->zone_address;
    for (size_t i = 0; i < ZONE_COUNT; i++) {
        if (zone_mapped[i] && zone_mapped[i] != wanted[i]) {
            SYS(munmap, zone_mapped[i], ZONE_SIZE);
            zone_mapped[i] = 0;
        }
    }
    for (size_t i = 0; i < ZONE_COUNT; i++)
        if (zone_mapped[i] != wanted[i] && !map_zone(i, wanted[i]))
            return false;
    return true;
}

bool ask(uint32_t request)
{
    struct control *control = CONTROL;
    control->request = request;
    atomic_store_explicit(&control->pending, 1, memory_order_release);
    unsigned seen = atomic_load(&control->answer_bell.rings);
    bell_ring(&control->request_bell);
    while (atomic_load(&control->pending)) {
        if (!outside_alive())
            return false;
        bell_wait(&control->answer_bell, seen, &spin_history, LIVENESS_CHECK_NS);
        seen = atomic_load(&control->answer_bell.rings);
    }
    return follow_zones();
}

void prepare_translation(const struct exit_record *record)
{
    struct translate_request *request = &CONTROL->translate;
    request->pc = hot.cpu->pc;
    request->table = record->kind == EXIT_LINK ? TABLE_COUNT : record->detail;
    request->stale = record->kind == EXIT_STALE;
    request->shadow = request->real = request->size = 0;
}

static bool is_watched(uint64_t start, uint64_t end)
{
    const struct span *watched = CONTROL->watched;
    size_t low = 0, high = CONTROL->watched_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (watched[middle].end <= start)
            low = middle + 1;
        else
            high = middle;
    }
    return low < CONTROL->watched_count && watched[low].start < end;
}

bool announce_change(uint64_t start, uint64_t size)
{
    uint64_t end = page_up(start + size);
    if (!is_watched(start, end))
        return true;
    CONTROL->word[0] = start;
    CONTROL->word[1] = end;
    return ask(REQUEST_INVALIDATE);
}

bool find_mark(uint64_t address, struct mark *out)
{
    for (unsigned i = 0; i < ZONE_COUNT; i++) {
        uint64_t offset = address - zone_mapped[i];
        if (!zone_mapped[i] || offset >= ZONE_COLD || !CONTROL->mark_count[i])
            continue;
        const struct mark *marks = (const struct mark *)(zone_mapped[i] + ZONE_MARKS);
        size_t low = 0, high = CONTROL->mark_count[i];
        while (high - low > 1) {
            size_t middle = (low + high) / 2;
            if (marks[middle].offset <= offset)
                low = middle;
            else
                high = middle;
        }
        *out = marks[low];
        if (out->linear)
            out->pc += offset - out->offset;
        return true;
    }
    return false;
}

uint64_t operand_address(const struct operand *operand, const struct cpu_state *cpu)
{
    uint64_t address = operand->displacement;
    if (operand->base != NO_REGISTER)
        address += cpu->gpr[operand->base];
    if (operand->index != NO_REGISTER && !(operand->flags & OPERAND_VECTOR_INDEX))
        address += cpu->gpr[operand->index] * operand->scale;
    if (operand->flags & OPERAND_BIT_STRING) {
        unsigned unused = 64 - 8 * operand->size;
        int64_t bits = (int64_t)(cpu->gpr[operand->selector] << unused) >> unused;
        address += (uint64_t)(bits >> 3) & -(uint64_t)operand->size;
    }
    if (operand->flags & OPERAND_32_BIT)
        address = (uint32_t)address;
    if (operand->flags & (OPERAND_FS | OPERAND_GS))
        address += operand->flags & OPERAND_FS ? cpu->fs_base : cpu->gs_base;
    return address;
}
