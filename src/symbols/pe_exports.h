// A PE image's exports as symbols. An export names its own function, never the ones after it.
#pragma once

#include "format/pe.h"
#include "symbols/table.h"

void pe_add_exports(const struct pe_image *image, uint64_t base, struct arena *arena,
                    struct symbol_table *table);

// Where a function ends, counting the chained parts that directly follow it.
uint32_t pe_end_of_parts(const struct pe_image *image, const struct pe_function *function);
