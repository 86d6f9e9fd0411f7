// Waits for Windows critical sections, the loader lock among them.
// No register reliably holds the section's address. It is sought among what the waiting code has
// in its registers and on its stack, and must then look like a section that is held and wanted.
#include "base/cursor.h"
#include "base/map.h"
#include "threads/extend.h"
#include "threads/windows_frames.h"

enum {
    LARGEST_WAIT_STACK = 4096,
    MOST_RECURSION = 1 << 16,
    LOAD_OWNER = 0x1000, // in a TEB's SameTebFlags
};

static const char loader_lock_name[] = "ntdll!LdrpLoaderLock (the loader lock)";

struct search {
    struct target *target;
    size_t word;
    int64_t waiter;
    u64_vec values;    // nearest to the wait first
    struct map counts; // of each value
};

struct section {
    uint64_t address, event;
    int64_t owner;
};

static bool read_contended(const struct search *search, uint64_t address, struct section *out)
{
    size_t word = search->word;
    uint8_t bytes[32];
    if (address % word || !target_read(search->target, address, bytes, 3 * word + 8))
        return false;
    struct cursor c = cursor_over(bytes, sizeof bytes);
    uint64_t debug = cursor_uint(&c, word), back;
    int32_t state = (int32_t)cursor_le32(&c), recursion = (int32_t)cursor_le32(&c);
    uint64_t owner = cursor_uint(&c, word);
    *out = (struct section){address, cursor_uint(&c, word), (int64_t)owner};
    // Since Vista, bit 0 is clear while it is held and each waiter subtracts 4. Before, and in
    // Wine, it counts entries and waiters from -1.
    bool contended = state < 0 ? !(state & 1) && state < -4 && state > -(1 << 20)
                               : state >= recursion && state < 1 << 18;
    if (!contended || recursion < 1 || recursion > MOST_RECURSION || !owner || owner % 4 ||
        owner > UINT32_MAX || out->owner == search->waiter)
        return false;
    if (target_read_pointer(search->target, debug + word, &back))
        return back == address;
    return !debug || debug == UINT64_MAX >> (64 - 8 * word) || debug > UINT16_MAX;
}

static void add_value(struct search *search, uint64_t value)
{
    if (!map_slot(&search->counts, value)->number++)
        vec_push(&search->values, value);
}

// From the frames up to `last`, with the argument that x86 leaves above it.
static void gather_values(struct search *search, struct triage *triage, const struct thread *thread,
                          size_t last)
{
    const struct cpu_info *cpu = cpu_info(search->target->cpu);
    uint64_t sp = thread->registers.value[cpu->sp], end = sp, value;
    struct registers registers;
    for (size_t frame = 0;
         frame <= last + 1 &&
         unwind_frame_registers(triage->unwinder, &thread->registers, frame, &registers, NULL);
         frame++) {
        end = MAX(end, registers.value[cpu->sp]);
        for (unsigned i = 0; frame <= last && i < cpu->register_count; i++)
            if (registers_known(&registers, i))
                add_value(search, registers.value[i]);
    }
    end = MIN(end + (search->word == 4 ? 4 : 0), sp + LARGEST_WAIT_STACK);
    for (; sp < end && target_read_pointer(search->target, sp, &value); sp += search->word)
        add_value(search, value);
}

// The thread sleeps on a field of the section, or on its event, so one of those is near too.
static bool is_corroborated(const struct search *search, const struct section *section)
{
    return map_find(&search->counts, section->address + search->word) ||
           map_find(&search->counts, section->address + 2 * search->word + 8) ||
           (section->event > 3 && section->event < INT32_MAX &&
            map_find(&search->counts, section->event));
}

// Saved registers may hold other sections, so one must stand out.
static bool choose_section(const struct search *search, struct section *out)
{
    size_t counts[2] = {0};
    struct section found[2], section;
    vec_each (value, &search->values) {
        if (read_contended(search, *value, &section)) {
            bool corroborated = is_corroborated(search, &section);
            found[corroborated] = section;
            counts[corroborated]++;
        }
    }
    bool best = counts[true] > 0;
    if (counts[best] == 1)
        *out = found[best];
    return counts[best] == 1;
}

// Where the entering function is not exported, or jumped to one that is not, no frame names it.
// The proof is then that the call sleeps on the section's own state or event.
static bool find_unnamed_wait(struct search *search, struct triage *triage,
                              const struct triaged_thread *thread, struct section *out)
{
    size_t count = windows_count_ntdll_frames(&thread->stack);
    bool on_event = windows_is_in_call(&thread->stack, "WaitForSingleObject");
    if (count < 2 || thread->stack.frames[count - 1].function ||
        (!on_event && !windows_is_in_call(&thread->stack, "WaitForAlertByThreadId")))
        return false;
    struct call_arguments arguments = windows_call_arguments(triage, thread);
    uint64_t object = arguments.values[0];
    if (!arguments.known || !object)
        return false;
    if (!on_event)
        return read_contended(search, object - search->word, out);
    gather_values(search, triage, thread->thread, count - 1);
    vec_each (value, &search->values)
        if (read_contended(search, *value, out) && out->event == object)
            return true;
    return false;
}

static void search_deinit(struct search *search)
{
    vec_deinit(&search->values);
    map_deinit(&search->counts);
}

static uint64_t loader_lock_address(struct target *target, const struct thread *thread)
{
    bool is_32_bit = target->cpu == CPU_X86;
    uint64_t peb, lock;
    return target_read_pointer(target, thread->teb + (is_32_bit ? 0x30 : 0x60), &peb) &&
                   target_read_pointer(target, peb + (is_32_bit ? 0xa0 : 0x110), &lock)
               ? lock
               : 0;
}

static void note_missing_memory(struct target *target)
{
    target_note(target, "a thread waits for a critical section whose owner the dump does not "
                        "show; a dump taken with MiniDumpWithFullMemory (procdump -ma) holds "
                        "every section");
}

// Since Windows 10, threads queue for the loader before its lock, and a flag marks the one inside.
static bool resolve_loader_queue(struct target *target, const struct thread *waiter,
                                 struct wait *out)
{
    uint16_t flags;
    vec_each (thread, &target->threads) {
        if (!target_read(target, thread->teb + (target->cpu == CPU_X86 ? 0xfca : 0x17ee), &flags,
                         sizeof flags)) {
            note_missing_memory(target);
        } else if (le16toh(flags) & LOAD_OWNER) {
            out->kind = WAIT_CRITICAL_SECTION;
            out->address = loader_lock_address(target, waiter);
            out->name = loader_lock_name;
            out->owner_id = thread->id;
            return thread != waiter; // which waits for its own helpers
        }
    }
    return false;
}

static bool resolve(struct triage *triage, const struct triaged_thread *thread,
                    struct lock_wait *out)
{
    static const char *const loader[] = {"LdrpDrainWorkQueue", NULL};
    struct target *target = triage->target;
    size_t frame;
    if (!windows_is_in_system_wait(target, thread))
        return false;
    DEFER(search_deinit)
    struct search search = {.target = target,
                            .word = cpu_info(target->cpu)->pointer_size,
                            .waiter = thread->thread->id};
    struct section section = {0};
    if (windows_find_section_frame(&thread->stack, &frame)) {
        gather_values(&search, triage, thread->thread, frame);
        if (!choose_section(&search, &section))
            note_missing_memory(target);
    } else if (!find_unnamed_wait(&search, triage, thread, &section)) {
        return windows_find_frame(&thread->stack, loader, &frame) &&
               resolve_loader_queue(target, thread->thread, &out->wait);
    }
    out->wait.kind = WAIT_CRITICAL_SECTION;
    out->wait.address = section.address;
    out->wait.owner_id = section.owner;
    if (section.address && section.address == loader_lock_address(target, thread->thread))
        out->wait.name = loader_lock_name;
    return true;
}

static const struct wait_resolver section_resolver = {resolve};
REGISTER(wait_resolvers, section_resolver);
