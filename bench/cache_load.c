// usage: cache_load SOCKET
// Loads a memcached on a Unix socket with pipelined reads and writes of a few hot keys, so that its
// threads contend for their locks. For each line of input, it prints the time in ns and how many
// requests have been answered. It ends with its input.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum {
    CLIENTS = 8,
    KEYS = 4,
    PIPELINE = 32,
    VALUE_SIZE = 512,
};

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static char batch[PIPELINE * (VALUE_SIZE + 64)];
static size_t batch_size;
static atomic_long answered;
static atomic_bool done;

static void make_batch(void)
{
    FILE *out = fmemopen(batch, sizeof batch, "w");
    for (int i = 0; i < PIPELINE; i++) {
        if (i % 5)
            fprintf(out, "get hot%d\r\n", i % KEYS);
        else
            fprintf(out, "set hot%d 0 0 %d\r\n%0*d\r\n", i % KEYS, VALUE_SIZE, VALUE_SIZE, i);
    }
    fputs("mn\r\n", out); // answered with "MN", which ends the replies
    batch_size = (size_t)ftell(out);
    fclose(out);
}

static _Noreturn void fail(const char *what)
{
    perror(what);
    _exit(1);
}

static void *client(void *unused)
{
    char replies[2 * sizeof batch];
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address))
        fail("connect");
    while (!done) {
        if (write(fd, batch, batch_size) != (ssize_t)batch_size)
            fail("write");
        for (size_t size = 0; size < 4 || memcmp(replies + size - 4, "MN\r\n", 4) != 0;) {
            ssize_t got = read(fd, replies + size, sizeof replies - size);
            if (got <= 0)
                fail("read");
            size += (size_t)got;
        }
        answered += PIPELINE;
    }
    close(fd);
    return unused;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[1]);
    make_batch();
    pthread_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        pthread_create(&clients[i], NULL, client, NULL);
    for (struct timespec now; getchar() != EOF; fflush(stdout)) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        printf("%lld %ld\n", now.tv_sec * 1000000000LL + now.tv_nsec, answered);
    }
    done = 1;
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(clients[i], NULL);
    return 0;
}
