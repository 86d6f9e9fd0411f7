#include "target/sockets.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"
#include "target/proc.h"

// Columns, from 0.
enum {
    INET_LOCAL = 1,
    INET_REMOTE = 2,
    INET_INODE = 9,
    UNIX_INODE = 6,
    UNIX_PATH = 7,
};

static const struct {
    const char *protocol, *file, *name;
} kinds[SOCKET_TABLES] = {
    {"TCP", "net/tcp", "TCP"},    {"TCPv6", "net/tcp6", "TCP"},  {"UDP", "net/udp", "UDP"},
    {"UDPv6", "net/udp6", "UDP"}, {"UNIX*", "net/unix", "Unix"},
};

void socket_tables_deinit(struct socket_tables *tables)
{
    for (size_t i = 0; i < SOCKET_TABLES; i++)
        buffer_deinit(&tables->text[i]);
}

static const char *column(const char *line, unsigned number)
{
    for (line += strspn(line, " "); number--; line += strspn(line, " "))
        line += strcspn(line, " \n");
    return line;
}

static const char *find_line(const char *text, unsigned inode_column, uint64_t inode)
{
    char word[24];
    snprintf(word, sizeof word, " %" PRIu64, inode);
    for (const char *at = text; (at = strstr(at, word)); at++) {
        const char *line = at;
        while (line > text && line[-1] != '\n')
            line--;
        if (strtoull(column(line, inode_column), NULL, 10) == inode)
            return line;
    }
    return NULL;
}

// The address is written as 32-bit words in the host's order. NULL if the port is 0.
static const char *endpoint(struct arena *arena, const char *text)
{
    uint32_t words[4] = {0};
    size_t count = strcspn(text, ":") / 8;
    if (count != 1 && count != COUNT_OF(words))
        return NULL;
    for (size_t i = 0; i < count; i++) {
        char digits[9] = {0};
        memcpy(digits, text + 8 * i, 8);
        words[i] = (uint32_t)strtoul(digits, NULL, 16);
    }
    unsigned long port = strtoul(text + 8 * count + 1, NULL, 16);
    char address[INET6_ADDRSTRLEN];
    if (!port || !inet_ntop(count == 1 ? AF_INET : AF_INET6, words, address, sizeof address))
        return NULL;
    return arena_printf(arena, count == 1 ? "%s:%lu" : "[%s]:%lu", address, port);
}

const char *socket_describe(struct socket_tables *tables, struct arena *arena, int64_t pid, int fd,
                            uint64_t inode)
{
    SCOPED(free) char *link = xasprintf("/proc/%" PRId64 "/fd/%d", pid, fd);
    char protocol[32] = {0};
    size_t kind = getxattr(link, "system.sockprotoname", protocol, sizeof protocol - 1) > 0
                      ? 0
                      : SOCKET_TABLES;
    while (kind < SOCKET_TABLES && !wildcard_match(kinds[kind].protocol, protocol, false))
        kind++;
    if (kind == SOCKET_TABLES)
        return "a socket";
    SCOPED(close) int dir = proc_open(pid);
    if (!tables->text[kind].size && dir >= 0)
        proc_read(dir, 0, kinds[kind].file, &tables->text[kind]);
    const char *name = kinds[kind].name;
    const char *line = find_line(buffer_text(&tables->text[kind]),
                                 kind == SOCKETS_UNIX ? UNIX_INODE : INET_INODE, inode);
    if (line && kind == SOCKETS_UNIX) {
        const char *path = column(line, UNIX_PATH);
        int length = (int)strcspn(path, "\n");
        if (length)
            return arena_printf(arena, "the Unix socket %.*s", length, path);
    } else if (line) {
        const char *remote = endpoint(arena, column(line, INET_REMOTE));
        const char *local = endpoint(arena, column(line, INET_LOCAL));
        if (remote)
            return arena_printf(arena, "the %s connection to %s", name, remote);
        if (local)
            return arena_printf(arena, "the %s socket at %s", name, local);
    }
    return arena_printf(arena, "a %s socket", name);
}
