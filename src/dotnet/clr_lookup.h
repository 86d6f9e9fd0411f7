// Answers a graph's later questions, about field names and the text of strings, from the target.
#pragma once

#include "dotnet/clr_walk.h"

// Takes over the walk's masks.
struct graph_lookup clr_lookup_create(struct clr *clr, struct clr_walk *walk);
