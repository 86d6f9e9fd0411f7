// The sockets are abstract, so a recorder that is killed leaves nothing behind and
// /proc/net/unix lists the rest. A request is "verb argument". A reply is '+' and text, or '-',
// the cause, a NUL and the remedy.
#include "record/control.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/strings.h"

#define ADDRESS_PREFIX "hindcast/record/"

enum {
    MESSAGE_SIZE = 16 * 1024,
    BACKLOG = 16,
    REQUEST_PATIENCE_MS = 100,
    MOST_ATTEMPTS = 20,
    NAME_PATIENCE_SECONDS = 10,
};

union passed_file {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

static socklen_t make_address(const char *name, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(out->sun_path + 1, sizeof out->sun_path - 1, "%s", name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

static uid_t peer_user(int connection)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.uid;
}

// The random part keeps another user from taking the name first.
struct error *control_listen(pid_t pid, int *listener)
{
    uint64_t random = monotonic_ns();
    (void)!getrandom(&random, sizeof random, GRND_NONBLOCK);
    SCOPED(free) char *name = xasprintf(ADDRESS_PREFIX "%d/%016" PRIx64, pid, random);
    struct sockaddr_un address;
    socklen_t size = make_address(name, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) || listen(fd, BACKLOG)) {
        struct error *err = error_errno("cannot listen for `hindcast stop`");
        close_scoped(&fd);
        return err;
    }
    *listener = fd;
    return NULL;
}

static void answer(struct control_request *request, struct buffer *message)
{
    send(request->connection, message->data, MIN(message->size, MESSAGE_SIZE),
         MSG_NOSIGNAL | MSG_DONTWAIT);
    close(request->connection);
    close_scoped(&request->file);
    buffer_deinit(message);
}

void control_reply(struct control_request *request, const char *format, ...)
{
    struct buffer message = {0};
    buffer_putc(&message, '+');
    BUFFER_FORMAT_ARGUMENTS(&message, format);
    answer(request, &message);
}

void control_fail(struct control_request *request, struct error *err)
{
    struct buffer message = {0};
    buffer_printf(&message, "-%s%c%s", err->message, 0, err->remedy ? err->remedy : "");
    error_free(err);
    answer(request, &message);
}

static void serve_one(struct recorder *recorder, int connection)
{
    struct control_request request = {connection, -1, ""};
    char text[MESSAGE_SIZE + 1];
    union passed_file passed;
    struct msghdr message = {.msg_iov = &(struct iovec){text, MESSAGE_SIZE},
                             .msg_iovlen = 1,
                             .msg_control = &passed,
                             .msg_controllen = sizeof passed};
    uid_t user = peer_user(connection);
    ssize_t size = -1;
    if (user == 0 || user == geteuid()) { // nobody else may make us wait
        poll(&(struct pollfd){connection, POLLIN, 0}, 1, REQUEST_PATIENCE_MS);
        shutdown(connection, SHUT_RD); // so a request is either read or fails with EPIPE
        size = recvmsg(connection, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    }
    if (size <= 0) {
        close(connection);
        return;
    }
    if (CMSG_FIRSTHDR(&message) && passed.header.cmsg_type == SCM_RIGHTS)
        memcpy(&request.file, CMSG_DATA(&passed.header), sizeof request.file);
    text[size] = '\0';
    char *argument = text;
    strsep(&argument, " ");
    request.argument = argument ? argument : "";
    registry_each (verb, control_verbs) {
        if (string_equal(verb->name, text) && verb->of_monitor == !recorder) {
            verb->run(recorder, &request);
            return;
        }
    }
    control_fail(&request,
                 error_remedy(error_new("this recorder cannot %s", text),
                              "name a recorded process, with the Hindcast that records it"));
}

void control_serve(struct recorder *recorder, int listener)
{
    for (int i = 0, connection;
         i < BACKLOG && (connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; i++)
        serve_one(recorder, connection);
}

static struct error *connect_to(const struct recording *recording, int *out)
{
    struct sockaddr_un address;
    socklen_t size = make_address(recording->address, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct error *err = NULL;
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, size)) {
        err = error_errno("cannot reach the recorder of process %d", recording->pid);
    } else if (geteuid() && peer_user(fd) != geteuid()) {
        err =
            error_remedy(error_new("process %d is being recorded by another user", recording->pid),
                         "run this as that user, or with sudo");
        err->number = EPERM;
    }
    if (err)
        close_scoped(&fd);
    else
        *out = fd;
    return err;
}

static struct error *send_once(const struct recording *recording, const char *verb,
                               const char *argument, int file, int *connection)
{
    int fd = -1;
    TRY(connect_to(recording, &fd));
    SCOPED(free) char *text = xasprintf("%s %s", verb, argument ? argument : "");
    union passed_file passed = {
        .header = {.cmsg_len = CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&passed.header), &file, sizeof file);
    struct msghdr message = {.msg_iov = &(struct iovec){text, strlen(text)},
                             .msg_iovlen = 1,
                             .msg_control = file < 0 ? NULL : &passed,
                             .msg_controllen = file < 0 ? 0 : sizeof passed};
    if (sendmsg(fd, &message, MSG_NOSIGNAL) < 0) {
        struct error *err = error_errno("cannot reach the recorder of process %d", recording->pid);
        close(fd);
        return err;
    }
    *connection = fd;
    return NULL;
}

// The program waits for its recorder, so that hangs up on us if we are slow to speak.
struct error *control_send(const struct recording *recording, const char *verb,
                           const char *argument, int file, int *connection)
{
    for (int attempt = 1;; attempt++) {
        struct error *err = send_once(recording, verb, argument, file, connection);
        if (!err || err->number != EPIPE || attempt == MOST_ATTEMPTS)
            return err;
        error_free(err);
    }
}

struct error *control_receive(int connection, double seconds, struct buffer *reply)
{
    char text[MESSAGE_SIZE + 2] = "";
    int milliseconds = seconds < 0 ? -1 : (int)MIN(seconds * 1000, (double)INT32_MAX);
    if (!TEMP_FAILURE_RETRY(poll(&(struct pollfd){connection, POLLIN, 0}, 1, milliseconds))) {
        errno = ETIMEDOUT;
        return error_errno("the recorder has not answered");
    }
    if (recv(connection, text, MESSAGE_SIZE, 0) <= 0) {
        errno = ECONNRESET;
        return error_errno("the recorder ended without an answer");
    }
    if (text[0] == '+') {
        buffer_puts(reply, text + 1);
        return NULL;
    }
    const char *remedy = text + strlen(text) + 1;
    struct error *err = error_new("%s", text + 1);
    return *remedy ? error_remedy(err, "%s", remedy) : err;
}

struct error *control_ask(const struct recording *recording, const char *verb, const char *argument,
                          int file, double seconds, struct buffer *reply)
{
    SCOPED(close) int connection = -1;
    TRY(control_send(recording, verb, argument, file, &connection));
    return control_receive(connection, seconds, reply);
}

static struct error *list_recordings(recording_vec *out)
{
    DEFER(buffer_deinit) struct buffer table = {0};
    TRY(file_read("/proc/net/unix", &table));
    for (char *rest = table.data, *line; (line = strsep(&rest, "\n"));) {
        const char *name = strstr(line, " @" ADDRESS_PREFIX);
        if (!name || !strstr(line, " 00010000 ")) // the flags of a socket that listens
            continue;
        struct recording recording = {(pid_t)strtol(name + sizeof ADDRESS_PREFIX + 1, NULL, 10),
                                      ""};
        snprintf(recording.address, sizeof recording.address, "%s", name + 2);
        vec_push(out, recording);
    }
    return NULL;
}

// The verb "names" gives one on each line.
static bool has_name(const struct recording *recording, const char *wanted)
{
    DEFER(buffer_deinit) struct buffer names = {0};
    error_free(control_ask(recording, "names", NULL, -1, NAME_PATIENCE_SECONDS, &names));
    for (char *rest = names.data, *name; (name = strsep(&rest, "\n"));)
        if (*name && (string_equal(name, wanted) || string_equal(path_basename(name), wanted)))
            return true;
    return false;
}

static bool is_ours(const struct recording *recording)
{
    SCOPED(close) int connection = -1;
    SCOPED(error_free) struct error *err = connect_to(recording, &connection);
    return !err;
}

struct error *control_find(const char *which, recording_vec *out)
{
    DEFER(vec_deinit) recording_vec every = {0};
    TRY(list_recordings(&every));
    uint64_t pid;
    bool all = string_equal(which, "all"), by_id = string_to_u64(which, &pid);
    vec_each (recording, &every)
        if (all     ? is_ours(recording)
            : by_id ? (uint64_t)recording->pid == pid
                    : has_name(recording, which))
            vec_push(out, *recording);
    if (out->count || all)
        return NULL;
    return error_remedy(by_id ? error_new("process %s is not being recorded", which)
                              : error_new("you are not recording a program called %s", which),
                        "give the recorded process, not the recorder, and run this as the "
                        "recorder's user and in its network namespace");
}
