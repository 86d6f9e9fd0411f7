// A value from another thread is no race by itself. It is one if the reader had looked at it a
// moment earlier and seen another, and either that look was a check or nothing ordered the two.
// A reader that was waiting for the change is not surprised by it.
#include <inttypes.h>

#include "origin/chain.h"

enum {
    LONGEST_RACE = 500000000, // from the look to the write, as history_cost_at() counts
    LONGEST_CHECK = 4,        // instructions from a load to its comparison
    MOST_COPIES = 8,
    DEEPEST_USE = 64,
};

typedef VEC(struct watch) watch_vec;

static bool is_by_thread(const struct hit *hit, void *context)
{
    return (hit->kind == HIT_ACCESS || hit->kind == HIT_INSTRUCTION) &&
           hit->thread_id == *(const int64_t *)context;
}

static bool is_comparison(const struct decoded *code)
{
    return code->instruction.mnemonic == ZYDIS_MNEMONIC_CMP ||
           code->instruction.mnemonic == ZYDIS_MNEMONIC_TEST;
}

static void decode_next(const struct sleuth *sleuth, struct decoded *code)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    uint64_t pc = code->pc + code->instruction.length;
    decode(pc, bytes, timeline_read(sleuth->timeline, pc, bytes, sizeof bytes), code);
}

static bool begins_check(const struct sleuth *sleuth)
{
    struct decoded code = sleuth->machine.code;
    for (int i = 0; i < LONGEST_CHECK && !decoded_is(&code, ZYDIS_CATEGORY_CALL) &&
                    !decoded_is(&code, ZYDIS_CATEGORY_RET);
         i++) {
        if (is_comparison(&code))
            return true;
        decode_next(sleuth, &code);
    }
    return false;
}

static bool is_among(const ZydisDecodedOperand *operand, const ZydisDecodedOperand *all,
                     size_t count)
{
    for (const ZydisDecodedOperand *one = all; one < all + count; one++) {
        if (one->type == operand->type && one->type == ZYDIS_OPERAND_TYPE_REGISTER &&
            register_location(one->reg.value).number ==
                register_location(operand->reg.value).number)
            return true;
        if (one->type == operand->type && one->type == ZYDIS_OPERAND_TYPE_MEMORY &&
            one->mem.base == operand->mem.base && one->mem.disp.value == operand->mem.disp.value)
            return true;
    }
    return false;
}

// Whether the sleuth's instruction reads a value to compare it, not what it points to. Unoptimised
// code copies it around first.
static bool compares_its_value(const struct sleuth *sleuth)
{
    struct decoded code = sleuth->machine.code;
    ZydisDecodedOperand copies[MOST_COPIES] = {code.operands[0]};
    if (is_comparison(&code))
        return true;
    for (size_t count = 1; count < MOST_COPIES; count++) {
        decode_next(sleuth, &code);
        bool takes_copy = is_among(&code.operands[1], copies, count);
        bool has_copy = is_among(&code.operands[0], copies, count);
        if (is_comparison(&code))
            return takes_copy || has_copy;
        if (!decoded_is(&code, ZYDIS_CATEGORY_DATAXFER) || (has_copy && !takes_copy))
            return false;
        if (takes_copy)
            copies[count] = code.operands[0];
    }
    return false;
}

// A reader that repeats its check after the write has acted on the new value, as every loop around
// a condition variable does.
static struct error *is_checked_again(struct sleuth *sleuth, const struct memory_hop *hop,
                                      bool *out)
{
    int64_t reader = hop->reader;
    struct watch watch = {hop->write.to.at, hop->write.to.at + hop->write.to.size, ACCESS_READ};
    struct search search = {&watch, 1, .accept = is_by_thread, .context = &reader};
    struct whole_hit found;
    TRY(timeline_find(sleuth->timeline, &search, hop->step.position, position_after(hop->read_at),
                      false, &found));
    if (found.hit.kind)
        TRY(sleuth_go(sleuth, found.hit.position, reader));
    *out = found.hit.kind && compares_its_value(sleuth);
    return NULL;
}

// The starts of the innermost functions, which a stripped program has too.
static void list_functions(struct sleuth *sleuth, size_t limit, u64_vec *out)
{
    struct machine_frame frames[DEEPEST_USE];
    size_t count = sleuth_machine_frames(sleuth, frames, limit);
    uint64_t start, end;
    for (size_t i = 0; i < count; i++)
        if (symbols_function_range(sleuth->symbols, frames[i].pc - frames[i].is_return_address,
                                   &start, &end))
            vec_push(out, start);
}

static bool share_function(const u64_vec *some, const u64_vec *others)
{
    vec_each (one, some)
        vec_each (other, others)
            if (*one == *other)
                return true;
    return false;
}

static bool add_watch(const struct symbol *symbol, void *context)
{
    if (symbol->is_function)
        vec_push((watch_vec *)context,
                 (struct watch){symbol->address, symbol->address + 1, ACCESS_EXECUTE});
    return true;
}

static bool has_ended(const struct trace_history *history, int64_t thread_id, struct position at)
{
    vec_each (thread, &history->threads)
        if (thread->id == thread_id && thread->created <= at.sequence &&
            thread->ended > at.sequence)
            return false;
    return true;
}

// Whether the reader waited for others since its look. A lock that was dropped after a check
// excuses nothing; only waiting for the writer to end does.
static struct error *is_ordered(struct sleuth *sleuth, const struct memory_hop *hop,
                                struct position look, bool is_check, bool *out)
{
    static const char *const waits[] = {"pthread_*lock",        "pthread_cond_*wait", "sem_*wait",
                                        "pthread_barrier_wait", "mtx_*lock",          "cnd_*wait"};
    DEFER(vec_deinit) watch_vec watches = {0};
    for (size_t i = 0; !is_check && i < COUNT_OF(waits); i++)
        symbols_search(sleuth->symbols, waits[i], add_watch, &watches);
    if (has_ended(sleuth->history, hop->step.thread_id, hop->read_at)) {
        symbols_search(sleuth->symbols, "pthread_*join*", add_watch, &watches);
        symbols_search(sleuth->symbols, "thrd_join", add_watch, &watches);
    }
    int64_t reader = hop->reader;
    struct search search = {watches.items, watches.count, .accept = is_by_thread,
                            .context = &reader};
    struct whole_hit found = {0};
    if (watches.count)
        TRY(timeline_find(sleuth->timeline, &search, look, hop->read_at, true, &found));
    *out = found.hit.kind;
    return NULL;
}

struct error *judge_race(struct sleuth *sleuth, const struct memory_hop *hop)
{
    const struct trace_history *history = sleuth->history;
    const struct origin_step *write = &hop->step;
    struct location at = hop->write.to;
    if (write->thread_id == hop->reader || hop->write.value == hop->write.old_value)
        return NULL;
    DEFER(vec_deinit) u64_vec users = {0};
    DEFER(vec_deinit) u64_vec lookers = {0};
    TRY(sleuth_go(sleuth, hop->read_at, hop->reader));
    struct origin_step use = sleuth_step(sleuth, "uses it");
    if (!hop->write.old_value && machine_maps(&sleuth->machine, hop->write.value))
        return NULL; // a pointer was published, which is what the reader waited for
    uint64_t use_pc = sleuth->machine.cpu.pc;
    list_functions(sleuth, DEEPEST_USE, &users);
    const char *name = sleuth_name_memory(sleuth, at.at, at.size);
    int64_t reader = hop->reader;
    struct watch watch = {at.at, at.at + at.size, ACCESS_READ | ACCESS_WRITE};
    uint64_t cost = history_cost_at(history, write->position.sequence);
    struct position from = {history_sequence_at_cost(history, cost - MIN(cost, LONGEST_RACE)), 0};
    struct whole_hit found;
    TRY(timeline_find(sleuth->timeline,
                      &(struct search){&watch, 1, .accept = is_by_thread, .context = &reader}, from,
                      write->position, true, &found));
    if (!found.hit.kind || found.hit.access & ACCESS_WRITE)
        return NULL;
    TRY(sleuth_go(sleuth, found.hit.position, hop->reader));
    struct origin_step look =
        sleuth_step(sleuth, "reads 0x%" PRIx64 " from %s", found.hit.value, name);
    bool is_check = found.hit.pc != use_pc && begins_check(sleuth), ordered;
    bool compared = compares_its_value(sleuth);
    list_functions(sleuth, is_check ? 2 : 1, &lookers); // a check may be a function of its own
    if (!share_function(&lookers, &users))
        return NULL;
    bool found_nothing = !found.hit.value && hop->write.value; // and may then have waited for it
    TRY(is_ordered(sleuth, hop, look.position, is_check && !found_nothing, &ordered));
    if (!ordered && compared)
        TRY(is_checked_again(sleuth, hop, &ordered));
    if (ordered)
        return NULL;
    origin_conclude(sleuth, "race",
                    "The cause is a race: thread %" PRId64 " set %s to 0x%" PRIx64
                    " in %s, after thread %" PRId64
                    " had read it in %s and before that thread read it again in %s.",
                    write->thread_id, name, hop->write.value, sleuth_site(sleuth, write),
                    hop->reader, sleuth_site(sleuth, &look), sleuth_site(sleuth, &use));
    vec_push(&sleuth->origin->related, look);
    return NULL;
}
