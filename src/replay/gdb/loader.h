// What the dynamic loader knows at the timeline's position: the program, its libraries and their
// thread-local storage.
#pragma once

#include "replay/timeline.h"

// Where glibc's struct link_map has these members; 0 if unknown.
struct tls_layout {
    uint32_t module_id, static_offset;
};

// Each is NULL if there is none, and lasts until the timeline moves.
const struct traced_mapping *loader_program(struct timeline *timeline);
const struct traced_mapping *loader_interpreter(struct timeline *timeline, struct buffer *name);

void loader_list_libraries(struct timeline *timeline, struct buffer *xml); // "library-list-svr4"

// The address of a thread's block for the module with that link map; 0 if it has none yet.
uint64_t loader_tls_block(struct timeline *timeline, const struct tls_layout *layout,
                          uint64_t thread_pointer, uint64_t link_map);
