#include "threads/windows_frames.h"

#include <string.h>

#include "base/strings.h"
#include "target/windows.h"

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

size_t windows_count_ntdll_frames(const struct stack *stack)
{
    size_t count = 0;
    while (count < stack->count && is_in_ntdll(&stack->frames[count]))
        count++;
    return count;
}

// On 32-bit Windows the stubs share the code that enters the kernel.
static size_t stub_frame(const struct stack *stack)
{
    const char *top = stack->frames->function;
    return stack->count > 1 && top && string_starts(top, "Ki");
}

bool windows_is_in_call(const struct stack *stack, const char *name)
{
    const char *function = stack->frames[stub_frame(stack)].function;
    return function && (string_starts(function, "Nt") || string_starts(function, "Zw")) &&
           string_equal(function + 2, name);
}

struct call_arguments windows_call_arguments(struct triage *triage,
                                             const struct triaged_thread *thread)
{
    struct target *target = triage->target;
    struct call_arguments out = {.known = true};
    struct registers registers = thread->thread->registers;
    const uint64_t *value = registers.value;
    if (target->cpu == CPU_AARCH64) {
        memcpy(out.values, value, sizeof out.values);
    } else if (target->cpu == CPU_X86_64) {
        // Windows puts the first argument back in rcx, and does not keep r8. Where rcx still
        // holds the return address, the registers are as the stub left them.
        out.lacks_third = value[X64_RCX] != value[X64_RIP];
        out.values[0] = value[out.lacks_third ? X64_RCX : X64_R10];
        out.values[1] = value[X64_RDX];
        out.values[2] = value[X64_R8];
        out.known = target_read_pointer(target, value[X64_RSP] + 40, &out.values[4]);
    } else {
        out.known = unwind_frame_registers(triage->unwinder, &thread->thread->registers,
                                           stub_frame(&thread->stack), &registers, NULL);
        uint64_t first =
            value[X86_ESP] + (windows_is_in_old_wow64_call(target, &registers) ? 8 : 4);
        for (size_t i = 0; i < COUNT_OF(out.values) && out.known; i++)
            out.known = target_read_pointer(target, first + 4 * i, &out.values[i]);
    }
    return out;
}
