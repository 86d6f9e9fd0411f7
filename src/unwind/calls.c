// Only calls and jumps are recognised, and x86 is read backwards or at every offset, where a full
// decoder would not help.
#include "unwind/calls.h"

#include "base/cursor.h"

enum {
    LONGEST_CALL = 7, // x86, without prefixes
    LONGEST_FUNCTION = 64 << 10,
    SMALL_FUNCTION = 128,
    MOST_TAIL_CALLS = 3,
};

// A function's machine code, and the ways in which control may leave it without returning.
struct exits {
    uint64_t start, end;
    u64_vec destinations;
    bool indirect;
};

static bool is_arm(const struct walker *walker)
{
    return walker->target->cpu == CPU_AARCH64;
}

static bool read_code(struct walker *walker, uint64_t address, void *out, size_t size)
{
    return symbols_read(walker->symbols, address, out, size) == size;
}

static uint32_t word_at(const uint8_t *bytes)
{
    struct cursor c = cursor_over(bytes, 4);
    return cursor_le32(&c);
}

static int64_t sign_extend(uint64_t value, unsigned bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

// Where a 32-bit displacement leads from the end of its instruction.
static uint64_t x86_relative(const struct walker *walker, uint64_t end, const uint8_t *displacement)
{
    uint64_t address = end + sign_extend(word_at(displacement), 32);
    return walker->cpu->pointer_size == 4 ? (uint32_t)address : address;
}

// The pointer that ModRM's displacement-only form names, or 0.
static uint64_t x86_pointer(struct walker *walker, uint64_t end, const uint8_t *displacement)
{
    uint64_t slot = x86_relative(walker, walker->cpu->pointer_size == 8 ? end : 0, displacement);
    uint64_t pointer;
    return target_read_pointer(walker->target, slot, &pointer) ? pointer : 0;
}

// The length of an instruction with one opcode byte, from its ModRM and SIB bytes.
static size_t x86_length(uint8_t modrm, uint8_t sib)
{
    unsigned mode = modrm >> 6, base = modrm & 7;
    if (mode == 3)
        return 2;
    size_t length = base == 4 ? 3 : 2;
    if (mode == 0)
        return length + ((base == 4 ? sib & 7 : base) == 5 ? 4 : 0);
    return length + (mode == 1 ? 1 : 4);
}

static void x86_find_call(struct walker *walker, uint64_t address, struct code_site *site)
{
    uint8_t code[LONGEST_CALL + 1] = {0};
    const uint8_t *end = code + LONGEST_CALL;
    if (!read_code(walker, address - LONGEST_CALL, code, LONGEST_CALL)) {
        site->call = CALL_UNREADABLE;
        return;
    }
    uint64_t destination = x86_relative(walker, address, end - 4);
    if (end[-5] == 0xe8 && symbols_code_kind(walker->symbols, destination) != CODE_NONE) {
        site->call = CALL_DIRECT;
        site->destination = destination;
        return;
    }
    for (size_t length = 2; length <= LONGEST_CALL; length++) {
        const uint8_t *call = end - length;
        if (call[0] == 0xff && (call[1] >> 3 & 7) == 2 && x86_length(call[1], call[2]) == length) {
            site->call = CALL_INDIRECT;
            if (call[1] == 0x15)
                site->destination = x86_pointer(walker, address, end - 4);
        }
    }
}

static void arm_find_call(struct walker *walker, uint64_t address, struct code_site *site)
{
    uint32_t instruction;
    if (address % 4)
        return;
    if (!read_code(walker, address - 4, &instruction, 4)) {
        site->call = CALL_UNREADABLE;
    } else if ((instruction & 0xfc000000) == 0x94000000) { // bl
        site->call = CALL_DIRECT;
        site->destination = address - 4 + sign_extend(instruction, 26) * 4;
    } else if ((instruction & 0xfefff000) == 0xd63f0000) { // blr, blraa and the like
        site->call = CALL_INDIRECT;
    }
}

static bool is_signal_return(struct walker *walker, uint64_t address)
{
    // Both load the number of rt_sigreturn and make the system call.
    static const uint8_t x64[] = {0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05};
    static const uint8_t arm[] = {0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4};
    uint8_t code[sizeof x64];
    size_t size = is_arm(walker) ? sizeof arm : sizeof x64;
    return walker->target->cpu != CPU_X86 && read_code(walker, address, code, size) &&
           memcmp(code, is_arm(walker) ? arm : x64, size) == 0;
}

const struct code_site *calls_site(struct walker *walker, uint64_t address)
{
    static const struct code_site not_code = {.code = CODE_NONE}, unknown = {.code = CODE_UNKNOWN};
    struct code_site *site = map_get(&walker->sites, address);
    if (site)
        return site;
    enum code_kind code = symbols_code_kind(walker->symbols, address);
    if (code == CODE_NONE) // a call may be the last instruction of its segment
        code = symbols_code_kind(walker->symbols, address - 1);
    if (code == CODE_NONE || code == CODE_UNKNOWN)
        return code == CODE_NONE ? &not_code : &unknown;
    site = ARENA_NEW(&walker->arena, struct code_site);
    site->code = code;
    site->is_signal_return = is_signal_return(walker, address);
    (is_arm(walker) ? arm_find_call : x86_find_call)(walker, address, site);
    map_slot(&walker->sites, address)->pointer = site;
    return site;
}

// Whether the code is a PLT entry or import thunk. `destination` is 0 if that cannot be read.
static bool follow_stub(struct walker *walker, uint64_t address, uint64_t *destination)
{
    enum {
        ENDBR = 0x001e0ff3, // without its last byte, which tells 32 from 64 bits
        BND = 0xf2,
    };
    uint8_t code[20];
    if (!read_code(walker, address, code, sizeof code))
        return false;
    *destination = 0;
    if (!is_arm(walker)) {
        size_t at = (word_at(code) & 0xffffff) == ENDBR ? 4 : 0;
        at += code[at] == BND;
        if (code[at] == 0xff && code[at + 1] == 0x25)
            *destination = x86_pointer(walker, address + at + 6, code + at + 2);
        return code[at] == 0xff && (code[at + 1] == 0x25 || code[at + 1] == 0xa3);
    }
    size_t at = word_at(code) == 0xd503245f ? 4 : 0; // bti c
    uint32_t adrp = word_at(code + at), load = word_at(code + at + 4);
    if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
        return false; // not adrp x16 and ldr x17, [x16, #offset]
    int64_t pages = sign_extend((adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3), 21);
    uint64_t slot = ALIGN_DOWN(address + at, 4096) + pages * 4096 + (load >> 10 & 0xfff) * 8;
    if (!target_read_pointer(walker->target, slot, destination))
        *destination = 0;
    return true;
}

static void add_exit(struct exits *exits, uint64_t destination)
{
    if (destination < exits->start || destination >= exits->end)
        vec_push(&exits->destinations, destination);
}

// An indirect jump is a tail call, not a switch, if it follows an epilogue or there is little else.
static bool x86_is_indirect_tail_call(const uint8_t *code, size_t at, size_t size)
{
    if (code[at] != 0xff || (code[at + 1] >> 3 & 7) != 4)
        return false;
    if (size <= SMALL_FUNCTION || at < 5 || code[at + 1] == 0x25)
        return true;
    at -= code[at - 1] == 0x41;
    bool after_pop = (code[at - 1] & 0xf8) == 0x58 || code[at - 1] == 0xc9;
    return after_pop || (code[at - 3] == 0x83 && code[at - 2] == 0xc4); // add to sp
}

// Zeroes follow `code`, so an instruction may be read past its end.
static void x86_find_exits(struct walker *walker, const uint8_t *code, size_t size,
                           struct exits *exits)
{
    for (size_t at = 0; at < size; at++) {
        uint64_t address = exits->start + at;
        if (code[at] == 0xe9)
            add_exit(exits, x86_relative(walker, address + 5, code + at + 1));
        else if (code[at] == 0x0f && (code[at + 1] & 0xf0) == 0x80)
            add_exit(exits, x86_relative(walker, address + 6, code + at + 2));
        else if (code[at] == 0xeb)
            add_exit(exits, address + 2 + sign_extend(code[at + 1], 8));
        else
            exits->indirect |= x86_is_indirect_tail_call(code, at, size);
    }
}

static void arm_find_exits(const uint8_t *code, size_t size, struct exits *exits)
{
    for (size_t at = 0; at + 4 <= size; at += 4) {
        uint32_t instruction = word_at(code + at);
        if ((instruction & 0xfc000000) == 0x14000000) // b
            add_exit(exits, exits->start + at + sign_extend(instruction, 26) * 4);
        else if ((instruction & 0xfefff000) == 0xd61f0000) // br; GCC tail-calls through x16 and x17
            exits->indirect |= size <= SMALL_FUNCTION || (instruction >> 5 & 0x1e) == 16;
    }
}

// With no bounds for the function, all that is known is that it starts before its code.
static enum call_verdict judge_unbounded(struct walker *walker, uint64_t entry, uint64_t address)
{
    const struct module *module = target_module_at(walker->target, entry);
    if (!module)
        return CALL_MAY_REACH;
    bool same_module = module == target_module_at(walker->target, address);
    return same_module && entry <= address ? CALL_MAY_REACH : CALL_MISSES;
}

static enum call_verdict judge(struct walker *walker, uint64_t entry, uint64_t address,
                               unsigned jumps);

static enum call_verdict judge_exit(struct walker *walker, uint64_t destination, uint64_t address,
                                    unsigned jumps)
{
    uint64_t start, end, beyond;
    if (symbols_code_kind(walker->symbols, destination) != CODE_IN_MODULE)
        return CALL_MISSES;
    if (follow_stub(walker, destination, &beyond))
        return judge(walker, destination, address, jumps);
    // Bytes that only look like a jump seldom lead to the very start of a function.
    if (!symbols_function_range(walker->symbols, destination, &start, &end))
        return CALL_MISSES;
    if (start == destination)
        return judge(walker, destination, address, jumps);
    // A function may enter its own cold part in the middle.
    return address >= start && address < end ? CALL_MAY_REACH : CALL_MISSES;
}

static enum call_verdict judge_body(struct walker *walker, struct exits *exits, uint64_t address,
                                    unsigned jumps)
{
    size_t size = MIN(exits->end - exits->start, LONGEST_FUNCTION);
    SCOPED(free) uint8_t *code = xcalloc(1, size + LONGEST_CALL);
    if (!read_code(walker, exits->start, code, size))
        return CALL_MAY_REACH;
    if (is_arm(walker))
        arm_find_exits(code, size, exits);
    else
        x86_find_exits(walker, code, size, exits);
    enum call_verdict best = exits->indirect ? CALL_MAY_REACH : CALL_MISSES;
    for (size_t i = 0; i < exits->destinations.count && best != CALL_REACHES; i++) {
        enum call_verdict verdict =
            judge_exit(walker, exits->destinations.items[i], address, jumps + 1);
        best = MAX(best, verdict);
    }
    vec_deinit(&exits->destinations);
    return best;
}

// Whether control that enters at `entry` can get to `address` without another call.
static enum call_verdict judge(struct walker *walker, uint64_t entry, uint64_t address,
                               unsigned jumps)
{
    uint64_t beyond;
    if (follow_stub(walker, entry, &beyond)) {
        if (!beyond || address - entry < 16)
            return CALL_MAY_REACH;
        entry = beyond;
    }
    struct exits exits = {0};
    if (!symbols_function_range(walker->symbols, entry, &exits.start, &exits.end))
        return judge_unbounded(walker, entry, address);
    if (address >= exits.start && address < exits.end)
        return CALL_REACHES;
    return jumps < MOST_TAIL_CALLS ? judge_body(walker, &exits, address, jumps) : CALL_MISSES;
}

enum call_verdict calls_verdict(struct walker *walker, uint64_t return_address,
                                const struct walk_frame *callee)
{
    const struct code_site *site = calls_site(walker, return_address);
    if (site->call == CALL_NONE)
        return CALL_MISSES;
    if (!site->destination || calls_site(walker, walker_pc(walker, callee))->code == CODE_NONE)
        return CALL_MAY_REACH;
    const uint64_t key[] = {site->destination, walker_address(walker, callee)};
    union map_value *known = string_map_slot(&walker->verdicts, key, sizeof key);
    if (!known->number)
        known->number = judge(walker, key[0], key[1], 0) + 1;
    enum call_verdict verdict = (enum call_verdict)(known->number - 1);
    // A pointer may have changed since the call was made.
    return site->call == CALL_INDIRECT ? MAX(verdict, CALL_MAY_REACH) : verdict;
}

uint64_t calls_least_frame_size(struct walker *walker, const struct walk_frame *frame)
{
    static const uint8_t set_fp[] = {0x48, 0x89, 0xe5}; // mov %rsp, %rbp
    uint64_t start, end, address = walker_address(walker, frame);
    uint8_t code[64];
    // An interrupted function may be in its epilogue.
    if (walker->target->cpu != CPU_X86_64 || frame->interrupted ||
        !symbols_function_range(walker->symbols, address, &start, &end) ||
        !read_code(walker, start, code, sizeof code) || !memmem(code, 24, set_fp, sizeof set_fp))
        return 0;
    for (size_t at = 0; at + 7 <= MIN(sizeof code, address - start); at++) {
        if (code[at] != 0x48 || (code[at + 1] != 0x81 && code[at + 1] != 0x83) ||
            code[at + 2] != 0xec)
            continue; // not sub $size, %rsp
        int64_t size = code[at + 1] == 0x81 ? sign_extend(word_at(code + at + 3), 32)
                                            : sign_extend(code[at + 3], 8);
        return MAX(size, 0);
    }
    return 0;
}
