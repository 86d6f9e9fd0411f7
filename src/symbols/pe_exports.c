#include "symbols/pe_exports.h"

#include "symbols/msvc_names.h"

enum {
    MOST_PARTS = 64,
    LONGEST_UNLISTED_FUNCTION = 1024,
};

uint32_t pe_end_of_parts(const struct pe_image *image, const struct pe_function *function)
{
    uint32_t end = function->end;
    struct pe_function part, parent;
    for (int i = 0; i < MOST_PARTS && pe_find_function(image, end, &part) == PE_FOUND &&
                    pe_chained_function(image, &part, &parent) && parent.start < end;
         i++)
        end = part.end;
    return end;
}

// With no entry in a function table, the padding that follows a function shows where it ends.
static uint32_t size_by_padding(const struct pe_image *image, uint32_t rva)
{
    uint8_t code[LONGEST_UNLISTED_FUNCTION];
    size_t size = image->read(image->context, rva, code, sizeof code);
    if (image->machine == PE_MACHINE_ARM64)
        return (uint32_t)size;
    const uint8_t *traps = memmem(code, size, "\xcc\xcc\xcc", 3);
    if (traps) // the first may be the function's own, as in DbgBreakPoint
        size = (size_t)(traps - code) + 1;
    const uint8_t *nops = memmem(code, size, "\x90\x90\x90\x90\x90", 5);
    return (uint32_t)(nops ? (size_t)(nops - code) : size);
}

void pe_add_exports(const struct pe_image *image, uint64_t base, struct arena *arena,
                    struct symbol_table *table)
{
    DEFER(vec_deinit) pe_export_vec exports = {0};
    pe_read_exports(image, arena, &exports);
    vec_each (export, &exports) {
        const struct pe_section *section = pe_section_at(&image->sections, export->rva);
        struct table_symbol symbol = {.address = base + export->rva,
                                      .name = msvc_readable(arena, export->name, false),
                                      .is_function = section && section->executable,
                                      .is_verbatim = true};
        if (symbol.is_function) {
            struct pe_function function;
            enum pe_lookup lookup = pe_find_function(image, export->rva, &function);
            symbol.runs_on = lookup != PE_FOUND;
            symbol.size = symbol.runs_on ? size_by_padding(image, export->rva)
                                         : pe_end_of_parts(image, &function) - export->rva;
            if (lookup == PE_ABSENT)
                symbol.size = MIN(symbol.size, function.end - export->rva);
        }
        vec_push(&table->symbols, symbol);
    }
}
