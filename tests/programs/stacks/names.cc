// Sleeps under C++ functions of several kinds, some of them inlined.
#include <unistd.h>

#define BARRIER() __asm__ volatile("" ::: "memory")

namespace
{
__attribute__((always_inline)) inline void hidden(int fd)
{
    while (write(fd, "ready\n", 6) == 6)
        pause();
}
} // namespace

namespace shop
{
template <typename T> struct Queue {
    __attribute__((always_inline)) void wait(T fd) const
    {
        hidden(fd);
        BARRIER();
    }
    __attribute__((noinline, abi_tag("v2"))) void operator()(T fd, const char *)
    {
        wait(fd);
        BARRIER();
    }
};
} // namespace shop

int main(int argc, char **argv)
{
    shop::Queue<int>()(argc, argv[0]);
    return 0;
}
