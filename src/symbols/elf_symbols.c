#include "symbols/elf_symbols.h"

#include <dwarf.h>

struct symbol_source {
    const struct elf_file *file, *binary;
    struct cursor entries, names;
    uint64_t bias;
    bool is_complete; // no function is left out, so one without a size reaches the next
};

static uint64_t indexed_start(struct cursor index, uint64_t base, size_t row)
{
    cursor_seek(&index, row * 8);
    return base + (int32_t)cursor_le32(&index);
}

void elf_unwound_functions_around(const struct elf_file *binary, uint64_t address, uint64_t *below,
                                  uint64_t *above)
{
    *below = 0;
    *above = UINT64_MAX;
    const GElf_Phdr *segment = elf_file_segment(binary, PT_GNU_EH_FRAME);
    if (!segment)
        return;
    // Every linker writes these encodings.
    static const uint8_t usual[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                    DW_EH_PE_datarel | DW_EH_PE_sdata4};
    struct cursor header = elf_file_bytes_at(binary, segment->p_vaddr);
    const uint8_t *encodings = cursor_bytes(&header, sizeof usual + 4);
    size_t low = 0, high = cursor_le32(&header);
    struct cursor index = cursor_take(&header, high * 8);
    if (header.failed || memcmp(encodings, usual, sizeof usual) != 0)
        return;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        uint64_t start = indexed_start(index, segment->p_vaddr, middle);
        if (start <= address) {
            *below = start;
            low = middle + 1;
        } else {
            *above = start;
            high = middle;
        }
    }
}

static bool is_64_bit(const struct elf_file *file)
{
    return gelf_getclass(file->elf) == ELFCLASS64;
}

static bool next_symbol(struct symbol_source *source, bool wide, GElf_Sym *out)
{
    if (wide) {
        cursor_read(&source->entries, out, sizeof *out);
    } else {
        Elf32_Sym in;
        cursor_read(&source->entries, &in, sizeof in);
        *out =
            (GElf_Sym){in.st_name, in.st_info, in.st_other, in.st_shndx, in.st_value, in.st_size};
    }
    return !source->entries.failed;
}

// Assembly code often has no size and no type. It ends with its section or where another function's
// unwind table starts, at the latest.
static void bound_label(const struct symbol_source *source, const GElf_Sym *raw,
                        struct table_symbol *symbol)
{
    GElf_Shdr section;
    if (!gelf_getshdr(elf_getscn(source->file->elf, raw->st_shndx), &section) ||
        !(section.sh_flags & SHF_EXECINSTR))
        return;
    uint64_t below, above;
    elf_unwound_functions_around(source->binary, raw->st_value, &below, &above);
    uint64_t end = MIN(above, section.sh_addr + section.sh_size);
    if (end <= raw->st_value)
        return;
    symbol->is_function = symbol->runs_on = true;
    symbol->size = (uint32_t)MIN(end - raw->st_value, UINT32_MAX);
}

static size_t add_symbols(struct symbol_source *source, struct symbol_table *table)
{
    size_t before = table->symbols.count, names_size = cursor_left(&source->names);
    const char *names = (const char *)source->names.data;
    if (!names_size || names[names_size - 1])
        return 0;
    bool wide = is_64_bit(source->file);
    vec_reserve(&table->symbols, cursor_left(&source->entries) / sizeof(GElf_Sym));
    for (GElf_Sym raw; next_symbol(source, wide, &raw);) {
        unsigned type = GELF_ST_TYPE(raw.st_info);
        bool is_function = type == STT_FUNC || type == STT_GNU_IFUNC;
        if (!raw.st_name || raw.st_name >= names_size || raw.st_shndx == SHN_UNDEF ||
            raw.st_shndx == SHN_ABS || (!is_function && type != STT_OBJECT && type != STT_NOTYPE))
            continue;
        struct table_symbol symbol = {
            .address = raw.st_value + source->bias,
            .name = names + raw.st_name,
            .size = (uint32_t)MIN(raw.st_size, UINT32_MAX),
            .is_function = is_function,
            .is_indirect = type == STT_GNU_IFUNC,
            .is_local = GELF_ST_BIND(raw.st_info) == STB_LOCAL,
        };
        if (type == STT_NOTYPE && (symbol.name[0] == '$' || symbol.name[0] == '.'))
            continue; // Arm's mapping symbols and the assembler's own labels
        if (!raw.st_size && type != STT_OBJECT && source->is_complete)
            bound_label(source, &raw, &symbol);
        if (symbol.size || type != STT_NOTYPE)
            vec_push(&table->symbols, symbol);
    }
    return table->symbols.count - before;
}

size_t elf_add_symtab(const struct elf_file *file, const struct elf_file *binary, uint64_t bias,
                      struct symbol_table *table)
{
    struct symbol_source source = {
        .file = file,
        .binary = binary,
        .entries = elf_file_section_bytes(file, ".symtab"),
        .names = elf_file_section_bytes(file, ".strtab"),
        .bias = bias,
        .is_complete = true,
    };
    return add_symbols(&source, table);
}

static uint64_t dynamic_value(const struct elf_file *binary, uint64_t wanted)
{
    const GElf_Phdr *segment = elf_file_segment(binary, PT_DYNAMIC);
    struct cursor entries = cursor_slice(&binary->bytes, segment->p_offset, segment->p_filesz);
    size_t word = is_64_bit(binary) ? 8 : 4;
    for (uint64_t tag; (tag = cursor_uint(&entries, word)) != DT_NULL;) {
        uint64_t value = cursor_uint(&entries, word);
        if (tag == wanted)
            return value;
    }
    return 0;
}

// In memory, glibc's loader has added the bias to these pointers; other loaders have not.
static struct cursor dynamic_table(const struct elf_file *binary, uint64_t bias, uint64_t tag)
{
    uint64_t address = dynamic_value(binary, tag);
    if (!address)
        return (struct cursor){.failed = true};
    struct cursor bytes = elf_file_bytes_at(binary, address);
    return bytes.failed ? elf_file_bytes_at(binary, address - bias) : bytes;
}

// Only the hash tables record how many dynamic symbols there are.
static uint64_t count_exports(const struct elf_file *binary, uint64_t bias)
{
    struct cursor hash = dynamic_table(binary, bias, DT_HASH);
    if (!hash.failed)
        return cursor_le64(&hash) >> 32;
    hash = dynamic_table(binary, bias, DT_GNU_HASH);
    uint32_t buckets = cursor_le32(&hash), first = cursor_le32(&hash);
    uint64_t filter_words = cursor_le32(&hash), last = 0;
    cursor_bytes(&hash, 4 + filter_words * (is_64_bit(binary) ? 8 : 4));
    for (uint32_t i = 0; i < buckets && !hash.failed; i++) {
        uint32_t chain = cursor_le32(&hash);
        last = MAX(last, chain);
    }
    if (last < first)
        return 0;
    cursor_bytes(&hash, (last - first) * 4);
    while (!(cursor_le32(&hash) & 1) && !hash.failed) // the low bit ends a chain
        last++;
    return hash.failed ? 0 : last + 1;
}

size_t elf_add_exports(const struct elf_file *binary, uint64_t bias, struct symbol_table *table)
{
    if (!elf_file_segment(binary, PT_DYNAMIC))
        return 0;
    struct cursor entries = dynamic_table(binary, bias, DT_SYMTAB);
    struct cursor names = dynamic_table(binary, bias, DT_STRTAB);
    size_t entry_size = is_64_bit(binary) ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
    struct symbol_source source = {
        .file = binary,
        .entries = cursor_take(&entries, count_exports(binary, bias) * entry_size),
        .names = cursor_take(&names, dynamic_value(binary, DT_STRSZ)),
        .bias = bias,
    };
    return add_symbols(&source, table);
}
