// A search through a long stretch of a recording, in pieces that run on all cores at once.
#pragma once

#include "replay/traveller.h"

struct scan;

enum scan_order {
    SCAN_FORWARDS,
    // These two give only the first hit of each piece, and only its position's sequence is sure.
    SCAN_FIRST_PIECE_FIRST,
    SCAN_LAST_PIECE_FIRST,
};

// `to` is left out. Without an index, there is one piece for each image.
struct scan *scan_create(struct recording *recording, const struct search *search,
                         struct position from, struct position to, enum scan_order order,
                         const struct supervisor *supervisor);
void scan_destroy(struct scan *scan);
DEFINE_SCOPED(scan_destroy, struct scan *)

// The next hit, which lasts until the next call; NULL after the last. Only a few pieces are
// searched ahead. A call that is left by longjmp or an exception has no return.
struct error *scan_next(struct scan *scan, const struct hit **out);
struct position scan_piece_end(const struct scan *scan); // of the piece that the last hit was in
