// Files built into the binary by hindcast_embed() in cmake/embed.cmake.
#pragma once

// Declares NAME_start and NAME_end. A NUL follows the last byte.
#define EMBEDDED(name) extern const char name##_start[], name##_end[]
#define EMBEDDED_SIZE(name) ((size_t)(name##_end - name##_start))
