// Source lines and inlined calls from DWARF. Addresses are link-time ones.
#pragma once

#include <elfutils/libdw.h>

#include "symbols/reader.h"

struct dwarf_source *dwarf_source_create(Dwarf *dwarf);
void dwarf_source_destroy(struct dwarf_source *source);

// The compilation unit that holds the address, also when .debug_aranges omits it.
bool dwarf_source_unit(struct dwarf_source *source, uint64_t address, Dwarf_Die *out);
// The function, not an inlined call, that holds the address.
bool dwarf_source_function(struct dwarf_source *source, uint64_t address, Dwarf_Die *out);
// See add_source_frames in reader.h.
void dwarf_source_add_frames(struct dwarf_source *source, uint64_t address, frame_vec *frames);
