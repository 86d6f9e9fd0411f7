// Builds a graph from the events of the runtime's heap walk, as they arrive.
#pragma once

#include "base/graph.h"
#include "format/nettrace.h"

struct eventpipe_heap;

struct eventpipe_heap *eventpipe_heap_create(struct graph *graph);
void eventpipe_heap_destroy(struct eventpipe_heap *heap);
DEFINE_SCOPED(eventpipe_heap_destroy, struct eventpipe_heap *)

nettrace_handler eventpipe_heap_take; // its context is the struct eventpipe_heap
bool eventpipe_heap_ended(const struct eventpipe_heap *heap);
// Finishes the graph, or fails if any part of the walk is missing.
struct error *eventpipe_heap_finish(struct eventpipe_heap *heap,
                                    const struct nettrace_summary *stream);
