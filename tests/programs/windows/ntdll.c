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
FUNCTION(RtlUserThreadStart, NtWaitForSingleObject())
