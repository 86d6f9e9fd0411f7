// Where a vector instruction takes each byte of its result from. Equal values, such as the nulls of
// a table, cannot be told apart by looking for them.
#pragma once

#include "origin/operands.h"

// `to` is written by the machine's instruction. Gives the source of as many of its first bytes as
// lie together, or NOWHERE if the instruction clears them. False if it does not merely move them.
bool shuffle_source(const struct machine *machine, struct location to, struct location *from);
