// Leaks what its argument names: m for memory, d for descriptors, c for a cache.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define APART __attribute__((noinline, weak))

void *volatile sink, *volatile cache;

APART void *wrapper(size_t size)
{
    void *block = malloc(size);
    memset(block, 0, size);
    sink = block;
    return block;
}

APART void parse(int leaks)
{
    void *block = wrapper(104);
    if (!leaks)
        free(block);
    sink = NULL;
}

APART void render(int leaks)
{
    void *block = wrapper(24);
    if (!leaks)
        free(realloc(block, 5000));
    sink = NULL;
}

APART void connect_once(int leaks)
{
    int file = open("/dev/null", O_RDONLY), pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0)
        close(pair[0]), close(pair[1]);
    if (!leaks)
        close(file);
}

APART void remember(void)
{
    void **entry = wrapper(32);
    *entry = cache;
    cache = entry;
}

int main(int argc, char **argv)
{
    const char *what = argc > 1 ? argv[1] : "";
    puts("so that stdio keeps a buffer");
    for (int i = 0; i < 50; i++) {
        parse(strchr(what, 'm') && i % 5 == 0);
        render(strchr(what, 'm') && i % 2 == 0);
        connect_once(strchr(what, 'd') && i % 10 == 0);
        if (strchr(what, 'c'))
            remember();
    }
    return 0;
}
