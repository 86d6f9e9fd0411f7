// Functions with frames of many shapes, each calling the next. Built for every Windows processor.
#define NOINLINE __attribute__((noinline))

volatile int sink = 1;
char lock[64];

__declspec(dllexport) NOINLINE int leaf(int value)
{
    return sink + value;
}

NOINLINE static int __stdcall saves_registers(int a, int b, int c)
{
    int d = sink, e = sink, f = sink;
    int result = leaf(a);
    return result * a + result / b + (result ^ c) + (result | d) + (result & e) + f * result;
}

NOINLINE int large_frame(int value)
{
    volatile char space[5000];
    space[value] = 1;
    return saves_registers(value, sink, sink) + space[3];
}

NOINLINE int keeps_floats(int value)
{
    double half = sink / 2.0, third = sink / 3.0;
    return (int)(large_frame(value) * half + third);
}

NOINLINE int moves_stack(int value)
{
    volatile char *space = __builtin_alloca(value + 32);
    space[1] = 1;
    return keeps_floats(value) + space[1];
}

#ifdef __x86_64__
// As Microsoft's compiler does: a register is saved only in a later part, with a chained entry.
int chained(int value);
__asm__(".text\n.globl chained\n.def chained; .scl 2; .type 32; .endef\n"
        ".seh_proc chained\nchained:\n"
        "push %rsi\n.seh_pushreg %rsi\nsub $48, %rsp\n.seh_stackalloc 48\n.seh_endprologue\n"
        ".seh_startchained\nmov %rbp, 40(%rsp)\n.seh_savereg %rbp, 40\n.seh_endprologue\n"
        "xor %ebp, %ebp\ncall moves_stack\nmov 40(%rsp), %rbp\nadd $48, %rsp\npop %rsi\nret\n"
        ".seh_endchained\n.seh_endproc\n");
#else
NOINLINE int chained(int value)
{
    return moves_stack(value) + 1;
}
#endif

__declspec(dllexport) NOINLINE int start(void)
{
    volatile char *space = __builtin_alloca(sink + 32); // so that this frame needs its pointer
    space[0] = 0;
    return chained(space[0]) + lock[sink];
}

int _fltused;
