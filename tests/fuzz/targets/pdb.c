// A PDB's symbols, and the lines, inlined calls and frame data within each of them.
#include "format/pdb.h"

#include "fuzz/fuzz.h"
#include "symbols/msvc_names.h"

enum {
    MOST_SYMBOLS = 32,
    PLACES = 4, // in each
};

static void look_at(struct pdb *pdb, uint32_t rva)
{
    struct frame frame = {0};
    if (pdb_find_line(pdb, rva, &frame.file, &frame.line))
        text_frame(fuzz_text(), &frame);
    DEFER(vec_deinit) pdb_frame_vec inlined = {0};
    pdb_find_inlines(pdb, rva, &inlined);
    vec_each (call, &inlined)
        text_frame(fuzz_text(), call);
    uint32_t offset;
    const struct frame_data *layout = pdb_find_frame_data(pdb, rva, &offset);
    if (layout && layout->program)
        text_print(fuzz_text(), "%s\n", layout->program);
}

FUZZ_TARGET(pdb)
{
    DEFER(pdb_deinit) struct pdb pdb;
    if (!fuzz_ok(pdb_parse(cursor_over(data, size), &pdb)))
        return;
    DEFER(vec_deinit) pdb_symbol_vec symbols = {0};
    pdb_read_symbols(&pdb, &symbols);
    symbols.count = MIN(symbols.count, MOST_SYMBOLS);
    vec_each (symbol, &symbols) {
        text_print(fuzz_text(), "\n%s ", msvc_readable(&pdb.arena, symbol->name, true));
        for (uint32_t i = 0; i < PLACES; i++)
            look_at(&pdb, symbol->rva + symbol->size / PLACES * i);
    }
}
