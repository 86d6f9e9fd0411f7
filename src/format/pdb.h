// A PDB file's functions, public symbols, variables, lines, inlined calls and x86 frame data.
// It borrows the file's bytes, and what it returns lasts as long as it does.
#pragma once

#include "base/error.h"
#include "base/stack.h"
#include "format/frame_data.h"
#include "format/msf.h"
#include "format/pe.h"

// One object file's symbols and lines.
struct pdb_unit {
    const char *name;
    uint16_t stream;
    uint32_t symbols_size, old_lines_size, lines_size;
    struct cursor bytes;        // once it was asked about
    struct cursor *subsections; // the first of each kind, likewise
};

// A run of the image that one unit supplied.
struct pdb_contribution {
    uint32_t rva, size, unit;
};

// Numbered records, which are indexed as far as they were asked for.
struct pdb_records {
    struct cursor bytes; // at the next to index
    uint32_t first;
    VEC(uint32_t) offsets;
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
    struct pdb_records types, ids;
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
typedef VEC(struct frame) pdb_frame_vec;

struct error *pdb_parse(struct cursor file, struct pdb *out); // deinitialise `out` either way
void pdb_deinit(struct pdb *pdb);

void pdb_read_symbols(struct pdb *pdb, pdb_symbol_vec *out);
bool pdb_find_line(struct pdb *pdb, uint32_t rva, const char **file, uint32_t *line);
// Gives the calls that were inlined at the address, outermost first.
void pdb_find_inlines(struct pdb *pdb, uint32_t rva, pdb_frame_vec *frames);
// `offset` is how far into the record's code the address lies.
const struct frame_data *pdb_find_frame_data(struct pdb *pdb, uint32_t rva, uint32_t *offset);

// For the files that implement the above. Both give 0 where there is no such address.
uint32_t pdb_linked_rva(const struct pdb *pdb, uint32_t rva);
uint32_t pdb_section_rva(const struct pdb *pdb, uint16_t section, uint32_t offset);
const char *pdb_string(const struct pdb *pdb, uint32_t offset);     // NULL if there is none
struct pdb_unit *pdb_unit_at(struct pdb *pdb, uint32_t linked_rva); // or NULL
struct cursor pdb_subsection(struct pdb *pdb, struct pdb_unit *unit, uint32_t kind);
const char *pdb_file_name(struct pdb *pdb, struct pdb_unit *unit, uint32_t file);   // or NULL
const char *pdb_function_name(struct pdb *pdb, struct pdb_unit *unit, uint32_t id); // or NULL
bool pdb_is_procedure(uint16_t record_kind);
