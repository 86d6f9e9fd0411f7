// Recognises the bottom of a Windows stack where there are no names. Private to src/unwind.
#pragma once

#include "unwind/step.h"

bool windows_is_first_frame(struct target *target, const struct walk_frame *frame);
