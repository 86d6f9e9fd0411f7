// The throws of a .NET program in a recording.
#pragma once

#include "dotnet/clr_exceptions.h"
#include "query/ttd/travel.h"

typedef VEC(struct position) position_vec;

// Appends the positions of those in [from, to). Clears *complete if a runtime's cannot be found.
struct error *managed_throws_find(struct travel *travel, struct position from, struct position to,
                                  position_vec *out, bool *complete);

struct managed_throw {
    struct clr_exception exception; // its strings last as long as the travel
    uint64_t pc;                    // in the method that throws; 0 if unknown
};

// Of one of those positions. It leaves the timeline there, so it needs an excursion.
struct error *managed_throw_read(struct travel *travel, struct position position,
                                 struct managed_throw *out);
