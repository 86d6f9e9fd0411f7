// Which pages were written between two keyframes, whether or not that changed them. A search for
// writes passes over a stretch in which none of its pages was.
#pragma once

#include "replay/index.h"
#include "target/target.h"

// Mappings that come and go count as written.
void written_add_record(range_vec *written, const struct record *record);
// Those pages that the stopped puppet no longer shares with the checkpoint before.
void written_add_pages(range_vec *written, const struct engine *engine);
void written_sort(range_vec *written);

// Whether the search can have a hit between that keyframe and the one before, or its image's start.
bool written_may_hit(const struct trace_index *index, size_t keyframe, const struct search *search);
