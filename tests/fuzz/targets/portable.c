// The lines of a portable PDB's first methods.
#include "format/portable_pdb.h"
#include "fuzz/fuzz.h"

FUZZ_TARGET(portable)
{
    struct portable_pdb pdb;
    if (!portable_pdb_open(data, size, &pdb))
        return;
    for (uint32_t method = 0; method < 8; method++) {
        for (uint32_t offset = 0; offset < 40; offset += 10) {
            DEFER(buffer_deinit) struct buffer path = {0};
            uint32_t line = portable_pdb_line(&pdb, method, offset, &path);
            if (line)
                text_print(fuzz_text(), "%s:%u ", buffer_text(&path), line);
        }
    }
}
