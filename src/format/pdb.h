// A PDB file's functions, public symbols, variables, lines and x86 frame data.
// It borrows the file's bytes, and what it returns lasts as long as it does.
#pragma once

#include "base/error.h"
#include "format/frame_data.h"
#include "format/msf.h"
#include "format/pe.h"

// One object file's symbols and lines.
struct pdb_unit {
    uint16_t stream;
    uint32_t symbols_size, old_lines_size, lines_size;
    struct cursor bytes; // once its lines were asked for
};

// A run of the image that one unit supplied.
struct pdb_contribution {
    uint32_t rva, size, unit;
};

struct pdb {
    struct msf msf;
    uint8_t id[PE_DEBUG_ID_SIZE];
    uint16_t records_stream, debug_streams[11];
    struct cursor strings;
    struct pe_sections sections; // of the image
    // An optimiser may have moved code after linking. Addresses in the file are those from before.
    struct pe_sections linked_sections;
    struct cursor moves; // pairs of an RVA and the RVA as linked; empty if nothing moved
    VEC(struct pdb_unit) units;
    VEC(struct pdb_contribution) contributions; // by address
    frame_data_vec frames;
    bool has_frames;
    bool damaged; // some part could not be read
    struct arena arena;
};

struct pdb_symbol {
    uint32_t rva, size;
    const char *name;
    bool is_function;
    bool is_public; // its name is the linker's, and its size only a limit
};

typedef VEC(struct pdb_symbol) pdb_symbol_vec;

struct error *pdb_parse(struct cursor file, struct pdb *out); // deinitialise `out` either way
void pdb_deinit(struct pdb *pdb);

void pdb_read_symbols(struct pdb *pdb, pdb_symbol_vec *out);
bool pdb_find_line(struct pdb *pdb, uint32_t rva, const char **file, uint32_t *line);
// `offset` is how far into the record's code the address lies.
const struct frame_data *pdb_find_frame_data(struct pdb *pdb, uint32_t rva, uint32_t *offset);

// For the files that implement the above. Both give 0 where there is no such address.
uint32_t pdb_linked_rva(const struct pdb *pdb, uint32_t rva);
uint32_t pdb_section_rva(const struct pdb *pdb, uint16_t section, uint32_t offset);
const char *pdb_string(const struct pdb *pdb, uint32_t offset); // NULL if there is none
