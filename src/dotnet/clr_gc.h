// The collector's own structures: its heaps and their segments, handles, and the sync blocks.
#pragma once

#include "base/graph.h"
#include "dotnet/clr_threads.h"

struct clr_segment {
    uint64_t address;
    uint64_t start, end; // of its objects
    uint64_t committed;  // the end of its memory; equals `start` for a later part of a segment
    enum generation generation;
    uint32_t heap;
};

enum {
    CLR_FINALIZABLE_LISTS = 3 // one for each of the small objects' generations
};

struct clr_heap {
    uint64_t address;                                // 0 for the workstation collector's
    struct range finalizable[CLR_FINALIZABLE_LISTS]; // arrays of references
    struct range ready;                              // for the finalizer
};

struct clr_gc {
    bool is_server;
    bool is_sweeping; // in the background
    VEC(struct clr_heap) heaps;
    VEC(struct clr_segment) segments; // by address
    range_vec unused;                 // handed to threads for their next objects; by address
    clr_thread_vec threads;
};

struct error *clr_read_gc(struct clr *clr, struct clr_gc *out);
void clr_gc_deinit(struct clr_gc *gc);
uint64_t clr_segment_committed(const struct clr_segment *segment); // in bytes
// Appends the references in one of a heap's lists.
struct error *clr_read_list(struct clr *clr, struct range list, u64_vec *out);

enum clr_handle_kind {
    HANDLE_WEAK_SHORT,
    HANDLE_WEAK_LONG,
    HANDLE_STRONG,
    HANDLE_PINNED,
    HANDLE_VARIABLE,
    HANDLE_COUNTED,
    HANDLE_DEPENDENT,
    HANDLE_ASYNC_PINNED,
    HANDLE_SIZED,
    HANDLE_WEAK_COM,
    HANDLE_WEAK_INTERIOR,
    HANDLE_KINDS,
};

struct clr_handle {
    uint64_t address, object;
    uint64_t dependent; // lives as long as the object does
    enum clr_handle_kind kind;
    bool is_strong;
};

typedef VEC(struct clr_handle) clr_handle_vec;

struct error *clr_read_handles(struct clr *clr, const struct clr_gc *gc, clr_handle_vec *out);

// An object's lock, once threads have competed for it.
struct clr_monitor {
    uint32_t index;
    struct dacp_sync_block data;
};

struct clr_monitors {
    VEC(struct clr_monitor) used;
    uint32_t total;
};

struct error *clr_read_monitors(struct clr *clr, struct clr_monitors *out);
void clr_monitors_deinit(struct clr_monitors *monitors);

// One for the owner, and two for each waiter.
static inline uint32_t clr_monitor_waiters(const struct clr_monitor *monitor)
{
    return monitor->data.held / 2;
}
