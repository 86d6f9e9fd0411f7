// A ring that has not been finished: a trace with only its facts and a CHUNK_RING, and a folder
// beside it. docs/ring.md describes the folder.
#pragma once

#include "format/trace_output.h"

#define RING_SUFFIX ".ring"
#define RING_PAGES "pages"      // readers hold a shared lock on it; the recorder locks the folder
#define RING_SEGMENT "segment-" // and its number
#define RING_UNFINISHED "next"  // the next segment or the finished trace, until complete
#define RING_FILE "file-"       // and its id

struct ring_segment {
    struct mapped_file file; // its descriptor is closed
    VEC(struct chunk) chunks;
    bool is_fresh;       // the segment before does not lead to its keyframe
    uint64_t event_size; // as stored
    uint64_t page_size;  // of its keyframe, unpacked
    uint64_t time_ns;    // of its keyframe, since 1970
};

// The recorder drops nothing while this is open.
struct ring_folder {
    char *path;
    int dir, pages;
    struct mapped_file facts; // the trace's file
    uint64_t limit;           // 0 if the trace is no unfinished ring; the rest is then not set
    VEC(struct ring_segment) segments; // oldest first, at least one
};

struct error *ring_folder_open(const char *trace_path, struct ring_folder **out);
void ring_folder_close(struct ring_folder *ring);
DEFINE_SCOPED(ring_folder_close, struct ring_folder *)

// Fills `sizes` with about how large a trace would be that starts at each segment.
struct error *ring_folder_estimate(const struct ring_folder *ring, u64_vec *sizes);
// Writes a trace that starts at a segment. It may turn out not to fit: see `out->full`.
struct error *ring_folder_write(const struct ring_folder *ring, size_t first,
                                struct trace_output *out);

void ring_folder_remove(int dir, const char *folder);      // only what a ring puts there
struct error *ring_folder_remove_idle(const char *folder); // if it is there; refuses a live one
