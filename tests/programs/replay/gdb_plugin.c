// A library for gdb_tour.c to load and unload.
__thread long plugin_own = 40;

__attribute__((noipa)) static long plugin_inner(long n)
{
    return n + plugin_own;
}

long plugin_work(long n)
{
    plugin_own += n;
    return plugin_inner(n) + 1;
}
