// Text made to fit a screen: wrapped paragraphs and folded stacks.
#pragma once

#include "report/text.h"

// Writes `lead` in `style`, then the words of `body`. Later lines are indented by `indent`.
void fold_paragraph(struct text *text, enum text_style style, const char *lead, const char *body,
                    unsigned indent);

// Writes a line for each frame from `first` on, but at most about `most`, with recursion and the
// code that starts every thread left out. With `most` at SIZE_MAX nothing is left out.
void fold_stack(struct text *text, const struct stack *stack, size_t first, size_t most);
