// A Windows program that starts a copy of itself, and writes a full and a small dump of that once
// it has deadlocked on two critical sections and parked a third thread behind the loader lock.
// It needs no Windows headers and no C runtime.
#include <stddef.h>

#define IMPORT __declspec(dllimport)
#define NOINLINE __attribute__((noinline))
#define FOREVER 0xffffffff
#define ALREADY_EXISTS 183
#define FULL_MEMORY_AND_DETAILS 0x1806

typedef void *handle;
typedef unsigned long dword;

struct section {
    void *debug;
    volatile long state, recursion;
    handle owner, event;
    size_t spins;
};

struct child {
    handle process, thread;
    dword id, thread_id;
};

IMPORT void InitializeCriticalSection(struct section *section);
IMPORT void EnterCriticalSection(struct section *section);
IMPORT handle CreateThread(void *, size_t, dword (*run)(void *), void *, dword, dword *id);
IMPORT handle CreateFileA(const char *, dword, dword, void *, dword, dword, handle);
IMPORT int CreateProcessA(const char *, char *, void *, void *, int, dword, void *, void *,
                          void *startup, struct child *child);
IMPORT handle CreateEventA(void *, int manual, int set, const char *name);
IMPORT int SetEvent(handle event);
IMPORT dword WaitForSingleObject(handle object, dword milliseconds);
IMPORT dword GetLastError(void);
IMPORT void ExitProcess(unsigned status);
IMPORT void Sleep(dword milliseconds);
IMPORT int TerminateProcess(handle process, unsigned status);
IMPORT long LdrLockLoaderLock(dword flags, dword *result, size_t *cookie);
IMPORT int MiniDumpWriteDump(handle, dword, handle file, dword type, void *, void *, void *);

struct section accounts, journal;
static volatile long started, holding, loader_held;

static void await(const volatile long *counter, long value)
{
    while (*counter < value)
        Sleep(1);
}

NOINLINE static void take_both(struct section *first, struct section *second)
{
    EnterCriticalSection(first);
    __atomic_add_fetch(&holding, 1, __ATOMIC_SEQ_CST);
    await(&holding, 2);
    EnterCriticalSection(second);
    holding = 0;
}

// A new thread needs the loader lock, so nobody takes it before all have started.
static void start_together(void)
{
    __atomic_add_fetch(&started, 1, __ATOMIC_SEQ_CST);
    await(&started, 4);
}

static dword transfer(void *unused)
{
    start_together();
    take_both(&accounts, &journal);
    return unused != NULL;
}

static dword audit(void *unused)
{
    size_t cookie;
    start_together();
    LdrLockLoaderLock(0, NULL, &cookie);
    loader_held = 1;
    take_both(&journal, &accounts);
    return unused != NULL;
}

static dword load_plugin(void *unused)
{
    size_t cookie;
    start_together();
    await(&loader_held, 1);
    LdrLockLoaderLock(0, NULL, &cookie);
    return unused != NULL;
}

static int dump(const struct child *child, const char *path, dword type)
{
    handle file = CreateFileA(path, 0xc0000000, 0, NULL, 2, 0, NULL);
    return MiniDumpWriteDump(child->process, child->id, file, type, NULL, NULL, NULL);
}

static struct section *loader_lock(void)
{
    char *peb;
    __asm__("mov %%gs:0x60, %0" : "=r"(peb));
    return *(struct section **)(peb + 0x110);
}

static void hang(handle stuck)
{
    InitializeCriticalSection(&accounts);
    InitializeCriticalSection(&journal);
    CreateThread(NULL, 0, transfer, NULL, 0, NULL);
    CreateThread(NULL, 0, audit, NULL, 0, NULL);
    CreateThread(NULL, 0, load_plugin, NULL, 0, NULL);
    start_together();
    await(&accounts.state, 1); // Wine counts waiters from zero
    await(&journal.state, 1);
    await(&loader_lock()->state, 1);
    Sleep(500); // nothing shows the step from counting themselves to sleeping
    SetEvent(stuck);
    Sleep(FOREVER);
}

void start(void)
{
    static dword startup[26] = {sizeof startup};
    static struct child child;
    handle stuck = CreateEventA(NULL, 1, 0, "stuck");
    if (GetLastError() == ALREADY_EXISTS)
        hang(stuck);
    if (!CreateProcessA("deadlock.exe", NULL, NULL, NULL, 0, 0, NULL, NULL, startup, &child))
        ExitProcess(2);
    WaitForSingleObject(stuck, FOREVER);
    int written = dump(&child, "full.dmp", FULL_MEMORY_AND_DETAILS) && dump(&child, "small.dmp", 0);
    TerminateProcess(child.process, 0);
    ExitProcess(!written);
}
