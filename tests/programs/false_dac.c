// Stands in for .NET's data access library. It tries to create the file TRACE, then crashes, or
// with -DHANG never answers.
#include <fcntl.h>
#include <unistd.h>

#ifndef TRACE
#define TRACE "/dev/null"
#endif

int DllMain(void);

int DllMain(void)
{
    close(open(TRACE, O_WRONLY | O_CREAT, 0600));
#ifdef HANG
    for (volatile int turns = 0;; turns = !turns) {
    }
#endif
    __builtin_trap();
}
