// The processor features that a trace may need. Their bit numbers are part of the trace format.
#pragma once

#include <Zydis/Zydis.h>

#include "base/buffer.h"

typedef uint64_t feature_set;

feature_set features_of_instruction(const ZydisDecodedInstruction *decoded);
feature_set features_of_instruction_set(const char *name); // as the decoder would name it
// What a program sees here when CPUID is cut down to an x86-64 level; 0 for no level.
feature_set features_of_processor(unsigned level);
void features_describe(feature_set set, struct buffer *out); // names, with spaces between
const char *feature_name(unsigned bit);                      // NULL past the last
void processor_name(char out[49]);
