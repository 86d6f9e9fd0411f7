// A trail's writes in words. The sleuth stands before the write.
#pragma once

#include "origin/trail.h"

// "0x5 to counter (0x404040), over 0x4".
const char *hop_store_text(struct sleuth *sleuth, const struct hop *hop);
// For the write at which a trail ends.
struct origin_step hop_ending(struct sleuth *sleuth, const struct hop *hop);
