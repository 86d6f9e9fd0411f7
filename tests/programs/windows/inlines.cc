// Inlined functions of every kind of scope, and a throw.
#define INLINE inline __attribute__((always_inline))

volatile int sink;

namespace bank
{
template <typename T> struct Ledger {
    volatile char entries[70000];

    INLINE void post(T amount)
    {
        sink = amount;
        entries[sink] = 1;
    }
};

struct Overdrawn {
};

Ledger<int> ledger;

INLINE void transfer(int amount)
{
    for (int i = 0; i < sink; i++)
        ledger.post(amount);
    sink = 7;
    ledger.post(-amount);
}
} // namespace bank

static INLINE void twice()
{
    bank::transfer(1);
    if (sink == 3)
        bank::transfer(sink);
}

extern "C" int start()
{
    sink = 1;
    twice();
    if (sink == 9)
        throw bank::Overdrawn();
    return sink;
}

// What the C++ runtime would supply.
#ifdef __i386__
void raise(void *object, void *type) __asm__("__CxxThrowException@8");
#else
void raise(void *object, void *type) __asm__("_CxxThrowException");
#endif
__attribute__((noinline, optnone)) void raise(void *object, void *type)
{
    sink = object == type;
}
const void *type_info_table __asm__("??_7type_info@@6B@");
