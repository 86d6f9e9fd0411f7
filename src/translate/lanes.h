// How a vector instruction picks the lanes of its memory operand.
#pragma once

#include <Zydis/Zydis.h>

#include "runtime/lanes.h"

// Adds to `out` what runtime/lanes.h needs. `memory` is one of `operands`. Nothing is added if all
// of it is touched whatever the mask.
void lanes_describe(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operands,
                    const ZydisDecodedOperand *memory, struct operand *out);
