// No jump or return may land inside a site, and nothing may be live below the stack pointer there.
#include "record/entry_sites.h"

#include <Zydis/Zydis.h>
#include <string.h>

#include "target/elf_image.h"

enum {
    // .eh_frame_hdr, version 1, as every linker writes it: the encodings of its three parts.
    USUAL_TABLE = 0x3b031b01,
    MOST_FUNCTIONS = 1 << 24,
    MOST_SKIPPED = 32, // bytes from a function's start
};

struct code {
    struct span text;
    const uint8_t *bytes;
    uint8_t *is_target; // for each byte
    ZydisDecoder decoder;
};

static bool list_functions(struct target *target, const struct module *module, struct span text,
                           u64_vec *out)
{
    struct elf_image image;
    uint64_t table = 0;
    if (!elf_image_from_memory(target, module->start, &image))
        return false;
    for (size_t i = 0; i < image.segment_count; i++)
        if (image.segments[i].p_type == PT_GNU_EH_FRAME)
            table = module->start - image.base + image.segments[i].p_vaddr;
    uint32_t header[3];
    if (!table || !target_read(target, table, header, sizeof header) || header[0] != USUAL_TABLE ||
        header[2] > MOST_FUNCTIONS)
        return false;
    SCOPED(free) int32_t(*rows)[2] = xcalloc(header[2] + 1, sizeof *rows);
    if (!target_read(target, table + sizeof header, rows, header[2] * sizeof *rows))
        return false;
    for (uint32_t i = 0; i < header[2]; i++) {
        uint64_t start = table + rows[i][0];
        if (start >= text.start && start < text.end && (!out->count || start > *vec_last(out)))
            vec_push(out, start);
    }
    return out->count;
}

static bool decode(const struct code *code, uint64_t pc, ZydisDecodedInstruction *out)
{
    return pc < code->text.end && ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
                                      &code->decoder, NULL, code->bytes + (pc - code->text.start),
                                      code->text.end - pc, out));
}

static void mark(const struct code *code, uint64_t address)
{
    if (address >= code->text.start && address < code->text.end)
        code->is_target[address - code->text.start] = true;
}

static void mark_targets(const struct code *code, uint64_t pc, uint64_t end)
{
    mark(code, pc);
    for (ZydisDecodedInstruction instruction; pc < end && decode(code, pc, &instruction);) {
        pc += instruction.length;
        if (instruction.raw.imm[0].is_relative)
            mark(code, pc + instruction.raw.imm[0].value.u);
        if (instruction.meta.category == ZYDIS_CATEGORY_CALL ||
            instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL)
            mark(code, pc);
    }
}

static bool is_padding(const ZydisDecodedInstruction *instruction)
{
    return instruction->mnemonic == ZYDIS_MNEMONIC_NOP ||
           instruction->mnemonic == ZYDIS_MNEMONIC_INT3;
}

static bool ends_path(const ZydisDecodedInstruction *instruction)
{
    return instruction->meta.category == ZYDIS_CATEGORY_RET ||
           instruction->meta.category == ZYDIS_CATEGORY_UNCOND_BR;
}

static bool has_room(const struct code *code, uint64_t site)
{
    if (site + SITE_SIZE > code->text.end || page_down(site) != page_down(site + SITE_SIZE - 1) ||
        memchr(code->is_target + (site - code->text.start) + 1, true, SITE_SIZE - 1))
        return false;
    ZydisDecodedInstruction instruction;
    bool ended = false;
    for (uint64_t pc = site; pc < site + SITE_SIZE; pc += instruction.length) {
        if (!decode(code, pc, &instruction) || (ended && !is_padding(&instruction)))
            return false;
        ended |= ends_path(&instruction);
    }
    return true;
}

// A table may begin a function early, at padding, so that is passed over. Returns 0 if there is
// none.
static uint64_t find_site(const struct code *code, uint64_t start, uint64_t end)
{
    ZydisDecodedInstruction instruction;
    for (uint64_t pc = start; pc < MIN(end, start + MOST_SKIPPED) && decode(code, pc, &instruction);
         pc += instruction.length) {
        if (!is_padding(&instruction) && has_room(code, pc))
            return pc;
        bool may_store = instruction.attributes & ZYDIS_ATTRIB_HAS_MODRM &&
                         instruction.raw.modrm.mod != 3 && instruction.raw.disp.value < 0;
        if (may_store || ends_path(&instruction))
            break;
    }
    return 0;
}

static struct code code_of(struct span text, const uint8_t *bytes, uint8_t *is_target)
{
    struct code code = {.text = text, .bytes = bytes};
    code.is_target = is_target;
    ZydisDecoderInit(&code.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return code;
}

struct error *entry_sites_find(struct target *target, const struct module *module, struct span text,
                               const uint8_t *bytes, u64_vec *out)
{
    DEFER(vec_deinit) u64_vec starts = {0};
    if (!list_functions(target, module, text, &starts))
        return error_new("it has no table of its functions (.eh_frame_hdr)");
    SCOPED(free) uint8_t *is_target = xcalloc(text.end - text.start, 1);
    struct code code = code_of(text, bytes, is_target);
    vec_push(&starts, text.end);
    for (size_t i = 0; i + 1 < starts.count; i++)
        mark_targets(&code, starts.items[i], starts.items[i + 1]);
    for (size_t i = 0; i + 1 < starts.count; i++) {
        uint64_t site = find_site(&code, starts.items[i], starts.items[i + 1]);
        if (site)
            vec_push(out, site);
    }
    return NULL;
}

bool entry_site_is_empty_function(const uint8_t bytes[16])
{
    uint8_t is_target[16] = {0};
    struct code code = code_of((struct span){0, sizeof is_target}, bytes, is_target);
    ZydisDecodedInstruction first;
    if (!decode(&code, 0, &first) || !has_room(&code, 0))
        return false;
    if (first.mnemonic == ZYDIS_MNEMONIC_ENDBR64 && !decode(&code, first.length, &first))
        return false;
    return first.mnemonic == ZYDIS_MNEMONIC_RET;
}
