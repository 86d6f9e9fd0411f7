// The signal or exception that ended the process, in words.
#include <inttypes.h>
#include <signal.h>

#include "base/buffer.h"
#include "base/strings.h"
#include "threads/dotnet_crash.h"
#include "threads/extend.h"
#include "threads/phrase.h"

enum {
    NULL_PAGE_SIZE = 4096,
    REPORTING_FRAMES = 20,           // between an abort and the code that wanted it
    BELOW_STACK_POINTER = 64 * 1024, // as far as a function's stack probes reach
    LARGEST_FRAME = 16 * 1024 * 1024,
};

// A handler that reports a fault and then aborts or raises it again sits on top of the frame
// that faulted, which has registers of its own.
static size_t interrupted_frame(const struct stack *stack)
{
    for (size_t i = 1; i < stack->count; i++)
        if (stack->frames[i].trust == TRUST_REGISTERS &&
            stack->frames[i - 1].trust != TRUST_REGISTERS)
            return i;
    return 0;
}

static bool has_function(const struct stack *stack, size_t site, const char *pattern)
{
    for (size_t i = site; i < MIN(site + REPORTING_FRAMES, stack->count); i++)
        if (stack->frames[i].function && wildcard_match(pattern, stack->frames[i].function, false))
            return true;
    return false;
}

static const char *abort_cause(const struct stack *stack, size_t site)
{
    static const struct {
        const char *function, *cause;
    } causes[] = {
        {"*__assert_*fail*", "An assertion failed."},
        {"*__stack_chk_fail*", "The stack protector found a buffer overrun on the stack."},
        {"*__chk_fail*", "A fortified library call found a buffer overflow."},
        {"malloc_printerr", "The allocator found its heap corrupt, or a bad or double free."},
        {"sysmalloc", "The allocator found its heap corrupt."},
        {"__cxa_pure_virtual",
         "A pure virtual function was called: its object is not yet built, or already destroyed."},
        {"__cxa_*throw", "A C++ exception was not caught."},
        {"std::terminate", "The C++ runtime called std::terminate."},
        {"*rust_panic*", "A Rust panic aborted the program."},
        {"runtime.panicmem*", "Go panicked on a nil or bad pointer."},
        {"runtime.gopanic", "A Go panic was not recovered."},
        {"v8::*::FatalProcessOutOfMemory", "The JavaScript engine ran out of memory."},
        {"*abort", "The program called abort()."},
    };
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (has_function(stack, site, causes[i].function))
            return causes[i].cause;
    return NULL;
}

static bool overflowed_stack(struct target *target, const struct thread *thread)
{
    const struct cpu_info *cpu = cpu_info(target->cpu);
    if (!registers_known(&thread->registers, cpu->sp))
        return false;
    uint64_t sp = thread->registers.value[cpu->sp], address = target->crash.address;
    if (address == thread->registers.value[cpu->pc])
        return false;
    if (address <= sp)
        return sp - address < BELOW_STACK_POINTER;
    // A fault above the stack pointer counts only if that has left the stack too. A recording
    // shows more room below a stack than the program had, so the fault may seem to lie within it.
    const struct region *region = target_region_at(target, sp);
    return address - sp < LARGEST_FRAME && target->regions.count &&
           !(region && region->flags & REGION_WRITE && region != target_region_at(target, address));
}

static const char *explain(struct target *target, const struct triaged_thread *thread, size_t site)
{
    const struct crash *crash = &target->crash;
    const char *cause = crash->signal == SIGABRT ? abort_cause(&thread->stack, site) : NULL;
    if (cause)
        return cause;
    if (site)
        return "A signal handler was running on top of that frame, so the first fault may have "
               "been there.";
    if (crash->signal != SIGSEGV || !crash->has_address)
        return NULL;
    if (overflowed_stack(target, thread->thread))
        return "That is a stack overflow: the thread has used up its stack.";
    return crash->address < NULL_PAGE_SIZE ? "That is a null pointer, or a member of one." : NULL;
}

static void tell_thread(struct triage *triage, const struct triaged_thread *thread,
                        struct buffer *text)
{
    struct arena *arena = &triage->arena;
    const struct stack *stack = &thread->stack;
    buffer_printf(text, " in thread %s", phrase_thread(arena, thread));
    size_t site = interrupted_frame(stack), own = first_own_frame(stack, site);
    if (own > site && stack->frames[own - 1].function)
        buffer_printf(text, ", in %s, called from %s", stack->frames[own - 1].function,
                      phrase_frame(arena, &stack->frames[own]));
    else if (stack->count)
        buffer_printf(text, ", in %s", phrase_frame(arena, &stack->frames[own]));
    buffer_putc(text, '.');
    const char *explanation = explain(triage->target, thread, site);
    if (explanation)
        buffer_printf(text, " %s", explanation);
}

static void detect(struct triage *triage)
{
    const struct crash *crash = &triage->target->crash;
    if (!crash->happened || triage->target->os == OS_LINUX_KERNEL) // see find_kernel.c
        return;
    struct finding *finding = triage_add_finding(triage, "crash", RANK_CRASH);
    DEFER(buffer_deinit) struct buffer text = {0};
    if (crash->thread < triage->threads.count &&
        dotnet_explain_crash(triage, &triage->threads.items[crash->thread], &text)) {
        vec_push(&finding->threads, crash->thread);
        finding->summary = arena_strdup(&triage->arena, buffer_text(&text));
        return;
    }
    buffer_puts(&text, crash->name ? crash->name : "A fault");
    if (crash->reason)
        buffer_printf(&text, " (%s)", crash->reason);
    if (crash->has_address)
        buffer_printf(&text, " at address 0x%" PRIx64, crash->address);
    if (crash->thread < triage->threads.count) {
        finding->site = interrupted_frame(&triage->threads.items[crash->thread].stack);
        const struct triaged_thread *thread = &triage->threads.items[crash->thread];
        vec_push(&finding->threads, crash->thread);
        tell_thread(triage, thread, &text);
        // A thread that sleeps in the kernel does not fault: somebody killed a hung process.
        if (thread->thread->call.known && thread->reading.top != READING_NO_WAIT) {
            finding->rank = RANK_EFFECT;
            buffer_puts(&text, " The thread was waiting, so the signal was sent to it.");
        }
    } else {
        buffer_putc(&text, '.');
    }
    finding->summary = arena_strdup(&triage->arena, buffer_text(&text));
}

static const struct finding_detector crash_detector = {detect};
REGISTER(finding_detectors, crash_detector);
