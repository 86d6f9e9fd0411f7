// Serves requests for a long time. Shortly before the end one overruns a name, and the next use of
// the pointer behind it crashes. Usage: corrupted REQUESTS [BALLAST_MB]
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define SESSIONS 16

struct session {
    char name[16];
    uint64_t *total;
};

static struct session *sessions[SESSIONS];
static uint64_t *ballast;

__attribute__((noipa)) static void rename_session(struct session *session, size_t length)
{
    volatile char *name = session->name;
    for (size_t i = 0; i < length; i++)
        name[i] = 'A'; // the culprit
}

__attribute__((noipa)) static void serve(const struct session *session)
{
    static uint64_t request[2048];
    if (getrandom(request, sizeof request, 0) > 0)
        *session->total += request[0]; // the victim
}

int main(int argc, char **argv)
{
    long requests = atol(argv[1]);
    size_t words = argc > 2 ? (size_t)atol(argv[2]) << 17 : 0;
    ballast = malloc(words * 8 + 1);
    for (uint64_t i = 0, value = 1; i < words; i++)
        ballast[i] = value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
    for (int i = 0; i < SESSIONS; i++) {
        sessions[i] = calloc(1, sizeof **sessions);
        sessions[i]->total = calloc(1, sizeof(uint64_t));
    }
    for (long i = 1;; i++) {
        struct session *session = sessions[i % SESSIONS];
        serve(session);
        rename_session(session, i == requests ? sizeof *session : sizeof session->name);
        printf("request %ld %lx\n", i, words ? ballast[i % words] : *sessions[0]->name);
        fflush(stdout);
    }
}
