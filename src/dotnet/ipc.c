#include "dotnet/ipc.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/cursor.h"
#include "base/file.h"
#include "dotnet/process.h"
#include "target/proc.h"

static const char magic[] = "DOTNET_IPC_V1";

enum {
    HEADER_SIZE = sizeof magic + 6,
    REPLY_OK = 0,
    SOCKET_TIMEOUT_SECONDS = 5,
};

void ipc_put_number(struct buffer *payload, uint64_t value, size_t size)
{
    value = htole64(value);
    buffer_append(payload, &value, size);
}

void ipc_put_string(struct buffer *payload, const char *ascii)
{
    size_t count = ascii ? strlen(ascii) + 1 : 0;
    ipc_put_number(payload, count, 4);
    for (size_t i = 0; i < count; i++)
        ipc_put_number(payload, (uint8_t)ascii[i], 2);
}

static struct error *no_access(void)
{
    return error_remedy(error_errno("cannot reach its diagnostics socket"),
                        "run this as the process's user, or as root");
}

static struct error *no_socket(int dir, const char *path)
{
    if (errno == EACCES || errno == EPERM)
        return no_access();
    if (!dotnet_process_is_managed(dir))
        return error_remedy(error_new("it is not a .NET process"), "`hindcast ps` lists those");
    return error_remedy(error_new("it has no diagnostics socket at %s", path),
                        "start it without DOTNET_EnableDiagnostics=0 and with a TMPDIR that it "
                        "can write to, and keep cleaners away from that folder");
}

// Anyone can make a file of that name in /tmp. A listener outside our PID namespace shows as 0.
static struct error *check_listener(int fd, int64_t pid)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.pid == pid)
        return NULL;
    return error_remedy(error_new("its diagnostics socket belongs to process %d", peer.pid),
                        "restart it with a TMPDIR of its own");
}

static struct error *connect_to(int dir, int *fd)
{
    struct proc_status status;
    struct proc_stat stat;
    if (!proc_read_status(dir, 0, &status) || !proc_read_stat(dir, 0, &stat) || status.is_zombie)
        return error_new("it has exited");
    // A stopped process would carry the command out later, when nobody expects it.
    if (stat.state == 'T' || stat.state == 't')
        return error_remedy(error_new("it is stopped, so its runtime cannot answer"),
                            "let it continue, or detach its debugger");
    DEFER(buffer_deinit) struct buffer path = {0};
    SCOPED(close) int file = dotnet_process_socket(dir, &path);
    if (file < 0)
        return no_socket(dir, buffer_text(&path));
    // By descriptor, as the path through the process's root may not fit in an address.
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", file);
    struct timeval timeout = {.tv_sec = SOCKET_TIMEOUT_SECONDS};
    *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd < 0 || setsockopt(*fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
        setsockopt(*fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) ||
        connect(*fd, (struct sockaddr *)&address, sizeof address))
        return errno == EACCES ? no_access() : error_errno("cannot connect to %s", path.data);
    return check_listener(*fd, status.pid);
}

struct error *ipc_send(int dir, enum ipc_command command, const struct buffer *payload, int *fd)
{
    TRY(connect_to(dir, fd));
    DEFER(buffer_deinit) struct buffer message = {0};
    buffer_append(&message, magic, sizeof magic);
    ipc_put_number(&message, HEADER_SIZE + payload->size, 2);
    ipc_put_number(&message, command >> 8, 1);
    ipc_put_number(&message, command, 1);
    ipc_put_number(&message, 0, 2);
    buffer_append(&message, payload->data, payload->size);
    if (send(*fd, message.data, message.size, MSG_NOSIGNAL) != (ssize_t)message.size)
        return error_errno("cannot write to its diagnostics socket");
    return NULL;
}

static struct error *refusal(uint32_t code)
{
    static const uint32_t unknown_command = 0x80131385, not_supported = 0x80131515;
    if (code == unknown_command || code == not_supported)
        return error_remedy(
            error_new("its runtime does not offer this kind of tracing (error %#x)", code),
            "run it on .NET 8 or later, with EventPipe enabled");
    return error_remedy(error_new("its runtime refused, with error %#x", code),
                        "try again once it has started up, with fewer tracing tools attached");
}

struct error *ipc_receive(int fd, double timeout, uint64_t *out)
{
    struct pollfd wanted = {.fd = fd, .events = POLLIN};
    int ready = poll(&wanted, 1, (int)(timeout * 1000));
    if (ready < 0)
        return error_errno("gave up waiting for its runtime");
    if (!ready)
        return error_remedy(error_new("its runtime did not answer in %.0f s", timeout),
                            "`hindcast why` shows what its threads are doing");
    uint8_t bytes[HEADER_SIZE];
    if (!fd_read_all(fd, bytes, sizeof bytes))
        return error_new("its runtime hung up without an answer, and may have exited");
    struct cursor header = cursor_over(bytes + sizeof magic, sizeof bytes - sizeof magic);
    size_t size = cursor_le16(&header) - (size_t)HEADER_SIZE;
    uint8_t status = (uint8_t)(cursor_le16(&header) >> 8);
    uint64_t value = 0;
    if (memcmp(bytes, magic, sizeof magic) || size > sizeof value || !fd_read_all(fd, &value, size))
        return error_new("the answer on its diagnostics socket makes no sense");
    *out = le64toh(value);
    return status == REPLY_OK ? NULL : refusal((uint32_t)*out);
}
