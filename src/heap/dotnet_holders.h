// The parts of dotnet_dialect that tell what the holder of a suspect is, and how much it may hold.
#pragma once

#include "heap/suspects.h"

bool dotnet_is_frameworks(const char *name); // of a type, a static field or an assembly
enum keeper dotnet_keeper(const struct suspect *suspect);
const char *dotnet_bound(const struct suspect *suspect, const struct graph *graph,
                         struct arena *arena);
