// Windows' exception and fast-fail codes in words. The names are those of ntstatus.h and winnt.h.
#include <inttypes.h>

#include "target/windows.h"

struct code {
    uint32_t number;
    const char *name, *words;
};

static const struct code exceptions[] = {
    {0x40000015, "STATUS_FATAL_APP_EXIT", "the program called abort()"},
    {0x4000001f, "STATUS_WX86_BREAKPOINT", "a breakpoint"},
    {0x406d1388, "MS_VC_EXCEPTION", "a thread told a debugger its name"},
    {0x80000001, "EXCEPTION_GUARD_PAGE", "a guard page was touched"},
    {0x80000002, "EXCEPTION_DATATYPE_MISALIGNMENT", "a misaligned access"},
    {0x80000003, "EXCEPTION_BREAKPOINT", "a breakpoint, as from a failed check"},
    {0x80000004, "EXCEPTION_SINGLE_STEP", "a single step or hardware breakpoint"},
    {0xc0000008, "EXCEPTION_INVALID_HANDLE", "a closed or invalid handle was used"},
    {0xc000000d, "STATUS_INVALID_PARAMETER", "a function was given an invalid argument"},
    {0xc0000017, "STATUS_NO_MEMORY", "out of memory"},
    {0xc000001d, "EXCEPTION_ILLEGAL_INSTRUCTION", "an illegal instruction"},
    {0xc0000022, "STATUS_ACCESS_DENIED", "access was denied"},
    {0xc0000025, "EXCEPTION_NONCONTINUABLE_EXCEPTION", "a fatal exception was continued"},
    {0xc0000026, "EXCEPTION_INVALID_DISPOSITION", "an exception handler gave a bad answer"},
    {0xc0000028, "STATUS_BAD_STACK", "the stack was invalid during unwinding"},
    {0xc000008c, "EXCEPTION_ARRAY_BOUNDS_EXCEEDED", "an index was out of bounds"},
    {0xc000008d, "EXCEPTION_FLT_DENORMAL_OPERAND", "a denormal floating-point operand"},
    {0xc000008e, "EXCEPTION_FLT_DIVIDE_BY_ZERO", "floating-point division by zero"},
    {0xc000008f, "EXCEPTION_FLT_INEXACT_RESULT", "an inexact floating-point result"},
    {0xc0000090, "EXCEPTION_FLT_INVALID_OPERATION", "an invalid floating-point operation"},
    {0xc0000091, "EXCEPTION_FLT_OVERFLOW", "floating-point overflow"},
    {0xc0000092, "EXCEPTION_FLT_STACK_CHECK", "the x87 stack overflowed or underflowed"},
    {0xc0000093, "EXCEPTION_FLT_UNDERFLOW", "floating-point underflow"},
    {0xc0000094, "EXCEPTION_INT_DIVIDE_BY_ZERO", "integer division by zero"},
    {0xc0000095, "EXCEPTION_INT_OVERFLOW", "integer overflow"},
    {0xc0000096, "EXCEPTION_PRIV_INSTRUCTION", "a privileged instruction"},
    {0xc00000fd, "EXCEPTION_STACK_OVERFLOW", "stack overflow: the thread used up its stack"},
    {0xc000012d, "STATUS_COMMITMENT_LIMIT", "the system ran out of virtual memory"},
    {0xc0000135, "STATUS_DLL_NOT_FOUND", "a DLL was not found"},
    {0xc0000139, "STATUS_ENTRYPOINT_NOT_FOUND", "a DLL lacks an imported function"},
    {0xc000013a, "STATUS_CONTROL_C_EXIT", "ended by Ctrl+C"},
    {0xc0000142, "STATUS_DLL_INIT_FAILED", "a DLL failed to initialise"},
    {0xc0000194, "EXCEPTION_POSSIBLE_DEADLOCK", "a wait for a critical section timed out"},
    {0xc00001a5, "STATUS_INVALID_EXCEPTION_HANDLER", "an exception handler is not valid"},
    {0xc0000264, "STATUS_RESOURCE_NOT_OWNED", "a lock was released by a thread not holding it"},
    {0xc000027b, "STATUS_STOWED_EXCEPTION", "a Windows Runtime error was not handled"},
    {0xc00002b4, "STATUS_FLOAT_MULTIPLE_FAULTS", "a floating-point fault"},
    {0xc00002b5, "STATUS_FLOAT_MULTIPLE_TRAPS", "a floating-point trap"},
    {0xc0000374, "STATUS_HEAP_CORRUPTION", "the heap is corrupt, or a bad or double free"},
    {0xc0000409, "STATUS_STACK_BUFFER_OVERRUN", "a security check failed"},
    {0xc0000417, "STATUS_INVALID_CRUNTIME_PARAMETER", "the C runtime got an invalid argument"},
    {0xc000041d, "STATUS_FATAL_USER_CALLBACK_EXCEPTION", "an exception escaped a callback"},
    {0xc0000420, "STATUS_ASSERTION_FAILURE", "an assertion failed"},
    {0xc0000421, "STATUS_VERIFIER_STOP", "Application Verifier found an error"},
    {0xc0000602, "STATUS_FAIL_FAST_EXCEPTION", "the program ended itself at once"},
    {0xc06d007e, "ERROR_MOD_NOT_FOUND", "a delay-loaded DLL was not found"},
    {0xc06d007f, "ERROR_PROC_NOT_FOUND", "a delay-loaded function was not found"},
    {0x80131506, "COR_E_EXECUTIONENGINE", "an internal error in the .NET runtime"},
    {0x80131623, "COR_E_FAILFAST", "the program called Environment.FailFast"},
    {0xe0000008, "OUT_OF_MEMORY", "an allocation failed"},
    {0xe0434352, "EXCEPTION_COMPLUS", "a .NET exception was not caught"},
    {0xe0434f4d, "EXCEPTION_COMPLUS", "a .NET exception was not caught"},
    {0xe06d7363, "EH_EXCEPTION_NUMBER", "a C++ exception was not caught"},
};

static const struct code fast_fails[] = {
    {0, "LEGACY_GS_VIOLATION", "a buffer on the stack was overrun"},
    {1, "VTGUARD_CHECK_FAILURE", "a virtual table is corrupt"},
    {2, "STACK_COOKIE_CHECK_FAILURE", "a buffer on the stack was overrun"},
    {3, "CORRUPT_LIST_ENTRY", "a linked list is corrupt"},
    {4, "INCORRECT_STACK", "the stack pointer left the thread's stack"},
    {5, "INVALID_ARG", "the C runtime got an invalid argument"},
    {6, "GS_COOKIE_INIT", "the stack cookie was not initialised"},
    {7, "FATAL_APP_EXIT", "the program called abort() or ended itself"},
    {8, "RANGE_CHECK_FAILURE", "an index was out of bounds"},
    {9, "UNSAFE_REGISTRY_ACCESS", "an unsafe registry query"},
    {10, "GUARD_ICALL_CHECK_FAILURE", "an indirect call had an invalid target"},
    {11, "GUARD_WRITE_CHECK_FAILURE", "a guarded write failed its check"},
    {12, "INVALID_FIBER_SWITCH", "an invalid fiber switch"},
    {13, "INVALID_SET_OF_CONTEXT", "an invalid thread context was set"},
    {14, "INVALID_REFERENCE_COUNT", "a reference count is corrupt"},
    {18, "INVALID_JUMP_BUFFER", "longjmp was given a corrupt buffer"},
    {19, "MRDATA_MODIFIED", "protected loader data was changed"},
    {20, "CERTIFICATION_FAILURE", "a certification check failed"},
    {21, "INVALID_EXCEPTION_CHAIN", "the chain of exception handlers is corrupt"},
    {22, "CRYPTO_LIBRARY", "a cryptographic self-check failed"},
    {23, "INVALID_CALL_IN_DLL_CALLOUT", "a forbidden call from DllMain"},
    {24, "INVALID_IMAGE_BASE", "an invalid image base"},
    {25, "DLOAD_PROTECTION_FAILURE", "delay-load data could not be protected"},
    {26, "UNSAFE_EXTENSION_CALL", "an unsafe extension call"},
    {27, "DEPRECATED_SERVICE_INVOKED", "a withdrawn system service was called"},
    {28, "INVALID_BUFFER_ACCESS", "a buffer was accessed out of bounds"},
    {29, "INVALID_BALANCED_TREE", "a tree is corrupt"},
    {30, "INVALID_NEXT_THREAD", "an invalid next thread"},
    {35, "UNEXPECTED_CALL", "an unexpected call"},
    {36, "INVALID_LOCK_STATE", "a lock is corrupt or was misused"},
    {37, "GUARD_JUMPTABLE", "a jump table failed its check"},
    {38, "INVALID_LONGJUMP_TARGET", "longjmp had an invalid target"},
    {39, "INVALID_DISPATCH_CONTEXT", "an exception's dispatch context is corrupt"},
    {40, "INVALID_THREAD", "an invalid thread"},
    {50, "HEAP_METADATA_CORRUPTION", "the heap is corrupt"},
    {57, "CONTROL_INVALID_RETURN_ADDRESS", "a return address differs from the shadow stack's"},
};

static const struct code *find(const struct code *table, size_t count, uint64_t number)
{
    for (size_t i = 0; i < count; i++)
        if (table[i].number == number)
            return &table[i];
    return NULL;
}

static const char *access_words(uint64_t kind)
{
    return kind == 0 ? "a read" : kind == 1 ? "a write" : "an attempt to execute data";
}

const char *windows_exception_reason(struct arena *arena, uint32_t code, const uint64_t *parameters,
                                     size_t count)
{
    if (code == 0xc0000005)
        return count < 2 ? "EXCEPTION_ACCESS_VIOLATION: access violation"
                         : arena_printf(arena, "EXCEPTION_ACCESS_VIOLATION: access violation, %s%s",
                                        access_words(parameters[0]),
                                        parameters[1] < 4096 ? " through a null pointer" : "");
    if (code == 0xc0000006)
        return arena_printf(arena,
                            "EXCEPTION_IN_PAGE_ERROR: a mapped file could not be read, status "
                            "0x%08" PRIx32,
                            (uint32_t)parameters[2]);
    const struct code *known;
    if (code == 0xc0000409 && count) {
        known = find(fast_fails, COUNT_OF(fast_fails), parameters[0]);
        return known ? arena_printf(arena, "FAST_FAIL_%s: %s", known->name, known->words)
                     : arena_printf(arena, "fast fail with code %" PRIu64, parameters[0]);
    }
    known = find(exceptions, COUNT_OF(exceptions), code);
    return known ? arena_printf(arena, "%s: %s", known->name, known->words) : NULL;
}
