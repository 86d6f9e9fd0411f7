// u, ub and uf. Left out of a build without Zydis.
#include <Zydis/Zydis.h>
#include <inttypes.h>

#include "base/strings.h"
#include "cli/prompt/layout.h"
#include "cli/prompt/masm.h"
#include "cli/prompt/words.h"

enum {
    DEFAULT_INSTRUCTIONS = 8,
    BYTES_WIDTH = 16,
};

struct listing {
    struct session *session;
    ZydisDecoder decoder;
    ZydisFormatter formatter;
    struct frame last; // where the previous instruction was
    bool has_last;
};

struct decoded {
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    size_t size; // 0 if the memory is missing; 1 for what is not an instruction
    bool is_valid;
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

// Where a bare `u` goes on.
struct continuation {
    uint64_t address, generation;
    size_t thread;
    bool is_set;
};

static struct error *listing_open(struct session *session, struct listing *listing)
{
    TRY(session_need_memory(session));
    enum cpu cpu = session->evidence->target->cpu;
    if (cpu != CPU_X86_64 && cpu != CPU_X86)
        return error_remedy(
            error_new("only x86 code can be disassembled, and this is %s", cpu_info(cpu)->name),
            "`dd` shows the instructions as numbers");
    *listing = (struct listing){.session = session};
    ZydisDecoderInit(&listing->decoder,
                     cpu == CPU_X86 ? ZYDIS_MACHINE_MODE_LEGACY_32 : ZYDIS_MACHINE_MODE_LONG_64,
                     cpu == CPU_X86 ? ZYDIS_STACK_WIDTH_32 : ZYDIS_STACK_WIDTH_64);
    ZydisFormatterInit(&listing->formatter, ZYDIS_FORMATTER_STYLE_INTEL);
    ZydisFormatterSetProperty(&listing->formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, false);
    ZydisFormatterSetProperty(&listing->formatter, ZYDIS_FORMATTER_PROP_FORCE_SIZE, true);
    ZydisFormatterSetProperty(&listing->formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
                              ZYDIS_PADDING_DISABLED);
    return NULL;
}

static void decode(const struct listing *listing, uint64_t address, struct decoded *out)
{
    size_t size =
        symbols_read(listing->session->evidence->symbols, address, out->bytes, sizeof out->bytes);
    out->is_valid = size && ZYAN_SUCCESS(ZydisDecoderDecodeFull(&listing->decoder, out->bytes, size,
                                                                &out->instruction, out->operands));
    out->size = out->is_valid ? out->instruction.length : MIN(size, 1);
}

// A heading wherever the function or the source line changes.
static void print_site(struct listing *listing, uint64_t address)
{
    struct session *session = listing->session;
    const struct frame *frames;
    size_t count = symbols_frames_at(session->evidence->symbols, address, false, &frames);
    struct frame site = frames[count - 1];
    site.file = frames->file;
    site.line = frames->line;
    if (!listing->has_last || site.line != listing->last.line ||
        !string_equal(site.function, listing->last.function)) {
        layout_frame(session, &site, true);
        text_print(session->out, ":\n");
    }
    listing->last = site;
    listing->has_last = true;
}

static struct error *print_instruction(struct listing *listing, uint64_t *address)
{
    struct session *session = listing->session;
    TRY(session_check_interrupt(session));
    struct decoded decoded;
    decode(listing, *address, &decoded);
    if (!decoded.size)
        return error_new("the memory at %s is not in this %s",
                         layout_address(session, *address).string, session->evidence->target->kind);
    print_site(listing, *address);
    DEFER(buffer_deinit) struct buffer bytes = {0};
    for (size_t i = 0; i < decoded.size; i++)
        buffer_printf(&bytes, "%02x", decoded.bytes[i]);
    char text[256] = "???";
    unsigned visible = decoded.is_valid ? decoded.instruction.operand_count_visible : 0;
    if (decoded.is_valid)
        ZydisFormatterFormatInstruction(&listing->formatter, &decoded.instruction, decoded.operands,
                                        (ZyanU8)visible, text, sizeof text, *address, NULL);
    text_print(session->out, "%s %-*s %s", layout_address(session, *address).string, BYTES_WIDTH,
               buffer_text(&bytes), text);
    for (unsigned i = 0; i < visible; i++) {
        ZyanU64 named;
        if (ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&decoded.instruction, &decoded.operands[i],
                                                  *address, &named)))
            layout_symbol(session, "  ; ", named);
    }
    text_print(session->out, "\n");
    *address += decoded.size;
    return NULL;
}

// Whether decoding from `start` arrives exactly at `end`. Appends the addresses on the way.
static bool arrives(const struct listing *listing, uint64_t start, uint64_t end, u64_vec *starts)
{
    struct decoded decoded = {.is_valid = true};
    for (starts->count = 0; start < end && decoded.is_valid; start += decoded.size) {
        vec_push(starts, start);
        decode(listing, start, &decoded);
    }
    return decoded.is_valid && start == end;
}

// Instructions have no marked beginning, so the function's start is the one sure place to begin.
static struct error *back_up(const struct listing *listing, uint64_t end, uint64_t count,
                             uint64_t *start)
{
    DEFER(vec_deinit) u64_vec starts = {0};
    uint64_t function, unused;
    bool found =
        symbols_function_range(listing->session->evidence->symbols, end - 1, &function, &unused) &&
        arrives(listing, function, end, &starts);
    for (uint64_t back = MIN(count, 256) * ZYDIS_MAX_INSTRUCTION_LENGTH; !found && back; back--)
        found = back <= end && arrives(listing, end - back, end, &starts);
    if (!found || !starts.count)
        return error_new("no instruction ends at %s", layout_address(listing->session, end).string);
    *start = count ? starts.items[starts.count - MIN(count, starts.count)] : end;
    return NULL;
}

static struct error *run_unassemble(struct session *session, const struct prompt_call *call)
{
    static const struct session_part part = {.size = sizeof(struct continuation)};
    struct continuation *next = session_state(session, &part);
    struct listing listing;
    TRY(listing_open(session, &listing));
    bool backwards = string_equal(call->name, "ub"), whole = string_equal(call->name, "uf");
    const char *text = call->arguments;
    uint64_t address = next->address, end = UINT64_MAX, count = DEFAULT_INSTRUCTIONS;
    bool has_count = (*text | 0x20) == 'l' && isdigit((unsigned char)text[1]);
    if (*text && !has_count)
        TRY(masm_take(session, &text, &address));
    else if (backwards || whole || !next->is_set || next->generation != session->generation ||
             next->thread != session->thread)
        TRY(masm_evaluate(session, ".", &address));
    if ((*text | 0x20) == 'l') {
        TRY(masm_evaluate(session, text + 1, &count));
    } else if (*text) {
        TRY(masm_evaluate(session, text, &end));
        count = UINT64_MAX;
    }
    if (backwards) {
        end = address;
        TRY(back_up(&listing, end, count, &address));
    } else if (whole) {
        count = UINT64_MAX;
        if (!symbols_function_range(session->evidence->symbols, address, &address, &end))
            return error_remedy(
                error_new("no known function holds %s", layout_address(session, address).string),
                "give a range to `u`");
    }
    for (; count && address < end; count--)
        TRY(print_instruction(&listing, &address));
    *next = (struct continuation){address, session->generation, session->thread, true};
    return NULL;
}

static const struct prompt_command unassemble_command = {
    .names = "u ub uf",
    .group = PROMPT_MEMORY,
    .usage = "u|ub|uf [ADDRESS] [Lcount]",
    .summary = "disassemble from an address, up to it, or its whole function",
    .details = "Without an address, `u` starts at the current instruction or goes on.\n"
               "The count is of instructions; `u FIRST END` takes a range.\n",
    .repeats = true,
    .run = run_unassemble,
};
REGISTER(prompt_commands, unassemble_command);
