// Breakpad's text symbol files. One pass indexes the records; lines and CFI are parsed on demand.
// It borrows the file's bytes, and what it returns lasts as long as it does.
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/map.h"
#include "base/stack.h"
#include "format/frame_data.h"

struct sym_record {
    uint32_t rva, size; // a public symbol has no size
    const char *name;   // as written, with any parameters; NULL for CFI
    size_t body;        // where in the file its lines or rules begin
};

typedef VEC(struct sym_record) sym_record_vec;
typedef VEC(struct frame) sym_frame_vec;

struct sym_file {
    struct cursor text;
    sym_record_vec functions, publics, cfi; // each by address
    frame_data_vec frames;
    struct map files, origins; // by number
    size_t bad_lines;
    struct arena arena;
};

// Copies the id from the MODULE line; false if the file has none.
bool sym_read_id(struct cursor text, char *id, size_t size);
void sym_parse(struct cursor text, struct sym_file *out);
void sym_deinit(struct sym_file *sym);

// Whether the address is in a function, or follows a public symbol with no function in between.
bool sym_may_be_code(const struct sym_file *sym, uint32_t rva);
// Appends the inlined calls at the address, innermost first, then the function; or nothing.
void sym_find_frames(const struct sym_file *sym, uint32_t rva, sym_frame_vec *frames);
// Appends the CFI rules in force at the address. A later rule for a register replaces an earlier.
bool sym_find_cfi(const struct sym_file *sym, uint32_t rva, struct buffer *rules);
