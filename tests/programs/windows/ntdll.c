// Stands in for ntdll: functions with its names, in which composed threads are placed.
#define FUNCTION(name, callee)                                                                     \
    __declspec(dllexport) __attribute__((noinline)) int name(void)                                 \
    {                                                                                              \
        return (callee) + 1;                                                                       \
    }

volatile int sink;

FUNCTION(NtWaitForSingleObject, sink)
FUNCTION(NtWaitForMultipleObjects, sink)
FUNCTION(NtWaitForAlertByThreadId, sink)
FUNCTION(NtWaitForWorkViaWorkerFactory, sink)
FUNCTION(RtlEnterCriticalSection, NtWaitForAlertByThreadId())
FUNCTION(LdrpDrainWorkQueue, NtWaitForSingleObject())
FUNCTION(TppWorkerThread, NtWaitForWorkViaWorkerFactory())

// Not exported, like the functions that RtlEnterCriticalSection jumps to in some versions.
__attribute__((noinline)) int sleep_on_event(void)
{
    return NtWaitForSingleObject() + 2;
}

__attribute__((noinline)) int sleep_on_state(void)
{
    return NtWaitForAlertByThreadId() + 2;
}

FUNCTION(RtlUserThreadStart, NtWaitForSingleObject())
