// Saved tables of types: SOS's `dumpheap -stat` and `dotnet-gcdump report`.
#pragma once

#include "base/graph.h"

// A totals_only graph for each table, in the file's order, as a log may hold several.
typedef VEC(struct graph) type_tables;

// Both take the file's bytes, in any encoding. A table that is cut short is an error, and so is
// a file without a table.
bool type_tables_recognise(const void *data, size_t size);
struct error *type_tables_read(const void *data, size_t size, type_tables *out);
void type_tables_deinit(type_tables *tables);
