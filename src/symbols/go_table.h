// The table in which a Go program describes its own functions (.gopclntab, Go 1.18 and later).
// Stripping leaves it in. Addresses are link-time ones.
#pragma once

#include "symbols/elf_file.h"
#include "symbols/reader.h"

struct go_table {
    struct cursor names, units, files, values, functions;
    uint64_t text;  // entry offsets count from here
    uint64_t count; // of functions; 0 if there is no table
    unsigned instruction_size;
};

struct go_table go_table_of(const struct elf_file *binary); // accepts NULL
void go_table_add_symbols(const struct go_table *go, uint64_t bias, struct symbol_table *table);
// Appends a frame with the file and line, if they are known.
void go_table_add_frame(const struct go_table *go, uint64_t address, frame_vec *frames);
// How far the function has lowered the stack pointer since its entry.
bool go_table_frame_size(const struct go_table *go, uint64_t address, uint64_t *out);
