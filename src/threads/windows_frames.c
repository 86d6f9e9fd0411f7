#include "threads/windows_frames.h"

#include "base/strings.h"

static bool is_in_ntdll(const struct frame *frame)
{
    return frame->module && wildcard_match("ntdll*", frame->module, true);
}

bool windows_is_in_system_wait(const struct target *target, const struct triaged_thread *thread)
{
    return target->windows && thread->thread->registers.known && thread->stack.count &&
           is_in_ntdll(thread->stack.frames);
}

bool windows_find_frame(const struct stack *stack, const char *const *patterns, size_t *index)
{
    bool found = false;
    for (size_t i = 0; i < stack->count && is_in_ntdll(&stack->frames[i]); i++) {
        const char *function = stack->frames[i].function;
        // A scan also finds what is left of waits that have ended, but not right at the top.
        if (stack->frames[i].trust == TRUST_SCAN && i > 2)
            break;
        for (const char *const *pattern = patterns; function && *pattern; pattern++) {
            if (wildcard_match(*pattern, function, false)) {
                *index = i;
                found = true;
            }
        }
    }
    return found;
}

bool windows_find_section_frame(const struct stack *stack, size_t *index)
{
    static const char *const entering[] = {"RtlEnterCriticalSection", "RtlpWait*CriticalSection",
                                           "RtlpEnterCriticalSectionContended", NULL};
    return windows_find_frame(stack, entering, index) && *index > 0;
}
