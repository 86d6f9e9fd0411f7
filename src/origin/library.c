#include "origin/library.h"

#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/strings.h"

enum {
    DEEPEST_CALL = 32,
    FARTHEST_INTO = 1 << 26, // from an argument to what is accessed through it
    LONGEST_HANDOVER = 32,   // instructions of stubs between a tail call and its function
};

bool library_is_allocator(const char *module)
{
    return module && (string_starts(module, "libjemalloc") ||
                      string_starts(module, "libtcmalloc") || string_starts(module, "libmimalloc"));
}

static bool is_library_module(const char *name)
{
    static const char *const starts[] = {"libc.so", "libc-",     "ld-linux",
                                         "ld-musl", "libstdc++", "libc++",
                                         "libm.so", "libgcc_s.", "libpthread"};
    for (size_t i = 0; name && i < COUNT_OF(starts); i++)
        if (string_starts(name, starts[i]))
            return true;
    return library_is_allocator(name);
}

// A static program has the library in its own module, without lines.
static bool is_library_name(const char *name)
{
    static const char known[] =
        " abort raise gsignal pthread_kill malloc_printerr malloc_consolidate munmap_chunk"
        " unlink_chunk sysmalloc malloc calloc realloc free cfree memalign aligned_alloc"
        " posix_memalign strdup strndup getenv sprintf snprintf vsprintf vsnprintf fprintf printf"
        " sscanf fread fgets fopen fopen64 read recv pread pread64 ";
    size_t length = strcspn(name, ".");
    for (const char *word = known + 1; *word; word += strcspn(word, " ") + 1)
        if (!strncmp(word, name, length) && word[length] == ' ')
            return true;
    return (*name == '_' && !string_equal(name, "_start")) || string_starts(name, "operator new") ||
           string_starts(name, "operator delete");
}

static bool is_compiled_library(const struct frame *frame)
{
    return is_library_module(frame->module) ||
           (frame->function && !frame->file && is_library_name(frame->function));
}

// Where rustc says that its library and that one's dependencies lie.
static bool is_rust_library(const char *file)
{
    return string_starts(file, "/rustc/") || string_starts(file, "/rust/deps/") ||
           string_starts(file, "/usr/src/rustc-") || strstr(file, "/rustlib/src/");
}

// Code from the libraries' headers is in the program's own module.
static bool is_library_frame(const struct frame *frame)
{
    return is_compiled_library(frame) ||
           (frame->file ? string_starts(frame->file, "/usr/include/") ||
                              strstr(frame->file, "/include/c++/") || is_rust_library(frame->file)
                        : frame->function && string_starts(frame->function, "std::"));
}

size_t library_own_frame(struct stack stack)
{
    for (size_t i = 0; i < stack.count; i++)
        if (!is_library_frame(&stack.frames[i]))
            return string_equal(stack.frames[i].function, "_start") ? 0 : i;
    return 0;
}

bool library_is_panicking(struct stack stack)
{
    for (size_t i = 0; i < stack.count; i++)
        if (stack.frames[i].function && strstr(stack.frames[i].function, "rust_panic"))
            return true;
    return false;
}

static const char *without_templates(struct arena *arena, const char *name, size_t length)
{
    char *plain = arena_strndup(arena, name, length), *to = plain;
    const char *symbol = strstr(name, "operator");
    int depth = 0;
    if (*name == '<') // Rust's <Type as Trait>::method
        return plain;
    for (const char *from = name; from < name + length; from++) {
        bool counts = !symbol || from < symbol;
        depth += counts && *from == '<';
        if (!depth)
            *to++ = *from;
        depth -= counts && depth && *from == '>';
    }
    *to = '\0';
    return plain;
}

// __GI___libc_malloc and __strcpy_avx2 are known to people as malloc and strcpy.
static const char *plain_name(struct arena *arena, const char *name)
{
    static const char *const prefixes[] = {"__GI_", "__libc_", "_IO_new_", "_IO_", "__"};
    static const char *const variants[] = {"_sse", "_ssse", "_avx", "_evex", "_erms"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        name += string_starts(name, prefixes[i]) ? strlen(prefixes[i]) : 0;
    size_t length = strlen(name);
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        const char *variant = strstr(name, variants[i]);
        length = variant ? MIN(length, (size_t)(variant - name)) : length;
    }
    length -= string_equal(name, "fopen_internal") ? strlen("_internal") : 0;
    return without_templates(arena, name, length);
}

const char *library_function(struct arena *arena, struct stack stack)
{
    size_t own = library_own_frame(stack);
    if (!own)
        return NULL;
    const struct frame *frame = &stack.frames[own - 1];
    return frame->function ? plain_name(arena, frame->function)
                           : arena_strdup(arena, frame->module);
}

static bool is_at_or_above(const struct hit *hit, void *context)
{
    return !hit->faults && hit->sp >= *(const uint64_t *)context;
}

struct error *library_go_to_tail_call(struct sleuth *sleuth)
{
    struct position entry = sleuth->timeline->position;
    int64_t thread_id = sleuth->thread_id;
    uint64_t sp = sleuth->machine.cpu.gpr[RSP];
    const struct decoded *code = &sleuth->machine.code;
    struct search step = {.stepped_thread = thread_id, .accept = is_at_or_above, .context = &sp};
    for (int i = 0; i < LONGEST_HANDOVER; i++) {
        struct whole_hit last;
        TRY(sleuth_find_before(sleuth, &step, sleuth->timeline->position, &last));
        if (!last.hit.kind || last.hit.sp != sp)
            break;
        TRY(sleuth_go(sleuth, last.hit.position, thread_id));
        const struct frame *frames;
        size_t count = symbols_frames_at(sleuth->symbols, code->pc, false, &frames);
        bool is_stub = code->operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY && !frames->line;
        if (decoded_is(code, ZYDIS_CATEGORY_UNCOND_BR) && !is_stub &&
            !is_compiled_library(&frames[count - 1]))
            return NULL;
    }
    return sleuth_go(sleuth, entry, thread_id);
}

// The call that returns to frame[1], and where frame[0]'s function began. They lie apart if the
// call went to a function that ended in a jump.
static struct error *find_handover(struct sleuth *sleuth, const struct machine_frame *frame,
                                   struct whole_hit *call, struct whole_hit *entry)
{
    struct watch watch = {.access = ACCESS_EXECUTE};
    entry->hit.kind = HIT_NONE;
    TRY(sleuth_find_call(sleuth, &frame[1], call));
    if (!call->hit.kind ||
        !symbols_function_range(sleuth->symbols, frame->pc - frame->is_return_address, &watch.start,
                                &watch.end))
        return NULL;
    struct hit wanted = {.thread_id = call->hit.thread_id, .sp = call->hit.sp - 8};
    return timeline_find(sleuth->timeline,
                         &(struct search){&watch, 1, .accept = hit_is_in_frame, .context = &wanted},
                         call->hit.position, position_after(sleuth->timeline->position), false,
                         entry);
}

// How many of the innermost frames are the library's; 0 too if all of them are.
static size_t library_depth(struct sleuth *sleuth, struct machine_frame frames[DEEPEST_CALL])
{
    size_t count = sleuth_machine_frames(sleuth, frames, DEEPEST_CALL);
    for (size_t own = 0; own < count; own++) {
        const struct frame *named;
        size_t inlined = symbols_frames_at(sleuth->symbols, frames[own].pc,
                                           frames[own].is_return_address, &named);
        if (!is_compiled_library(&named[inlined - 1]))
            return own;
    }
    return 0;
}

struct error *library_go_to_call(struct sleuth *sleuth, bool *moved)
{
    struct machine_frame frames[DEEPEST_CALL];
    size_t depth = library_depth(sleuth, frames);
    struct whole_hit call = {0}, entry;
    if (depth)
        TRY(find_handover(sleuth, &frames[depth - 1], &call, &entry));
    if (!(*moved = call.hit.kind))
        return NULL;
    if (entry.hit.kind) {
        TRY(sleuth_go(sleuth, entry.hit.position, sleuth->thread_id));
        TRY(library_go_to_tail_call(sleuth));
        if (position_compare(sleuth->timeline->position, entry.hit.position))
            return NULL;
    }
    return sleuth_go(sleuth, call.hit.position, sleuth->thread_id);
}

static const char *name_of(struct sleuth *sleuth, const struct machine_frame *frame)
{
    const struct frame *named;
    size_t count = symbols_frames_at(sleuth->symbols, frame->pc, frame->is_return_address, &named);
    const char *name = named[count - 1].function;
    return name ? plain_name(&sleuth->origin->arena, name) : NULL;
}

static bool is_string_function(const char *name)
{
    static const char *const starts[] = {"mem",  "wmem", "stp",  "wcs",  "rawmem", "strc",
                                         "strn", "strl", "strr", "strs", "strp"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (string_starts(name, starts[i]))
            return !strstr(name, "dup") && !strstr(name, "align");
    return false;
}

#define ARGUMENT(number) (1u << (number))

// The arguments that a function which formats or reads text writes through, up to `*reach` bytes.
static unsigned outputs_of(const char *name, const struct cpu_state *cpu, uint64_t *reach)
{
    if (strstr(name, "scanf"))
        return ARGUMENT(RDX) | ARGUMENT(RCX) | ARGUMENT(R8) | ARGUMENT(R9);
    if (string_starts(name, "fgets") || string_starts(name, "fread"))
        *reach =
            string_starts(name, "fgets") ? (uint32_t)cpu->gpr[RSI] : cpu->gpr[RSI] * cpu->gpr[RDX];
    else if (!string_starts(name + (*name == 'v'), "sprintf") &&
             !string_starts(name + (*name == 'v'), "snprintf"))
        return 0;
    return ARGUMENT(RDI);
}

static struct flow nearest_argument(const struct cpu_state *cpu, unsigned choices, uint64_t address,
                                    uint64_t reach)
{
    struct flow flow = {.kind = FLOW_CONSTANT};
    for (unsigned number = 0; number < GPR_COUNT; number++) {
        if (choices & ARGUMENT(number) && address - cpu->gpr[number] < reach) {
            reach = address - cpu->gpr[number];
            flow = (struct flow){FLOW_COPIED, .from = in_register(number)};
        }
    }
    return flow;
}

static uint64_t word_at(const struct machine *machine, uint64_t address)
{
    return machine_value(machine, (struct location){IN_MEMORY, 0, address, 8});
}

// The buffer of a system call that covers the address.
static struct flow kernel_buffer(const struct machine *machine, uint64_t address)
{
    const struct cpu_state *cpu = &machine->cpu;
    uint64_t parts = cpu->gpr[RSI], count = cpu->gpr[RDX];
    switch (cpu->gpr[RAX]) {
    case SYS_getcwd:
    case SYS_getrandom:
        return nearest_argument(cpu, ARGUMENT(RDI), address, cpu->gpr[RSI]);
    case SYS_recvmsg:
        count = word_at(machine, parts + offsetof(struct msghdr, msg_iovlen));
        parts = word_at(machine, parts + offsetof(struct msghdr, msg_iov));
        break;
    case SYS_readv:
    case SYS_preadv:
    case SYS_preadv2:
        break;
    default:
        return nearest_argument(cpu, ARGUMENT(RSI), address, cpu->gpr[RDX]);
    }
    for (count = MIN(count, IOV_MAX); count--;) {
        uint64_t part = parts + count * sizeof(struct iovec);
        if (address - word_at(machine, part) <
            word_at(machine, part + offsetof(struct iovec, iov_len)))
            return (struct flow){FLOW_COPIED, .from = {IN_MEMORY, 0, part, 8}};
    }
    return (struct flow){.kind = FLOW_CONSTANT};
}

// Any other function also works on memory of its own, which merely lies near its arguments.
struct error *library_find_pointer(struct sleuth *sleuth, uint64_t address, bool written,
                                   struct flow *out)
{
    const struct machine *machine = &sleuth->machine;
    struct machine_frame frames[DEEPEST_CALL];
    struct position here = sleuth->timeline->position;
    size_t depth = library_depth(sleuth, frames);
    const char *inner = depth ? name_of(sleuth, frames) : "";
    const char *outer = depth ? name_of(sleuth, &frames[depth - 1]) : NULL;
    struct whole_hit call, entry;
    uint64_t reach = FARTHEST_INTO;
    *out = (struct flow){.kind = FLOW_CONSTANT};
    if (written && outer && outputs_of(outer, &machine->cpu, &reach)) {
        TRY(find_handover(sleuth, &frames[depth - 1], &call, &entry));
        TRY(sleuth_go(sleuth, entry.hit.kind ? entry.hit.position : here, sleuth->thread_id));
        unsigned outputs = entry.hit.kind ? outputs_of(outer, &machine->cpu, &reach) : 0;
        *out = nearest_argument(&machine->cpu, outputs, address, reach);
        return NULL;
    }
    // Without the library's debug information, the variants of the string functions have no names.
    if (inner ? is_string_function(inner) : depth == 1) {
        TRY(find_handover(sleuth, frames, &call, &entry));
        if (!entry.hit.kind)
            return NULL;
        TRY(sleuth_go(sleuth, entry.hit.position, sleuth->thread_id));
        *out = nearest_argument(&machine->cpu, ARGUMENT(RDI) | (written ? 0 : ARGUMENT(RSI)),
                                address, reach);
        return NULL;
    }
    const ZydisDecodedOperand *operand = machine_operand_at(machine, address, written);
    if (operand && inner)
        *out = machine_address_flow(machine, operand, address, PURSUE_POINTER);
    else if (machine->code.instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL)
        *out = kernel_buffer(machine, address);
    return NULL;
}
