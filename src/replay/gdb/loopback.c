#include "replay/gdb/loopback.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

struct error *loopback_listen(uint16_t *port, int *out)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(*port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    *out = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*out < 0 || setsockopt(*out, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(*out, (struct sockaddr *)&address, size) || listen(*out, 1) ||
        getsockname(*out, (struct sockaddr *)&address, &size))
        return error_remedy(error_errno("cannot listen on port %u", *port),
                            "choose another; --port 0 picks a free one");
    *port = ntohs(address.sin_port);
    return NULL;
}

// The kernel's table has a row for the caller's end: its address, ours, four fields, its user.
// An IPv6 socket shows these addresses behind a prefix.
static bool is_own_in(const char *table, const char *prefix, const struct sockaddr_in *peer,
                      const struct sockaddr_in *self)
{
    enum {
        FIELDS_BEFORE_USER = 3
    };
    DEFER(buffer_deinit) struct buffer rows = {0};
    SCOPED(error_free) struct error *err = file_read(table, &rows);
    SCOPED(free)
    char *established =
        xasprintf(": %s%08X:%04X %s%08X:%04X 01 ", prefix, peer->sin_addr.s_addr,
                  ntohs(peer->sin_port), prefix, self->sin_addr.s_addr, ntohs(self->sin_port));
    const char *at = err ? NULL : strstr(buffer_text(&rows), established);
    if (!at)
        return false;
    at += strlen(established);
    for (int i = 0; i < FIELDS_BEFORE_USER; i++) {
        at += strcspn(at, " ");
        at += strspn(at, " ");
    }
    char *end;
    unsigned long user = strtoul(at, &end, 10);
    return end > at && (user == geteuid() || user == 0);
}

struct error *loopback_accept(int listener, int *out)
{
    struct sockaddr_in peer = {0}, self = {0};
    socklen_t size = sizeof peer;
    if ((*out = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC)) < 0 ||
        getsockname(*out, (struct sockaddr *)&self, &size) ||
        setsockopt(*out, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)))
        return error_errno("cannot accept a connection");
    if (!is_own_in("/proc/net/tcp", "", &peer, &self) &&
        !is_own_in("/proc/net/tcp6", "0000000000000000FFFF0000", &peer, &self)) {
        close(*out);
        *out = -1;
    }
    return NULL;
}
