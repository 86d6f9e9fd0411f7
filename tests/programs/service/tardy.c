// Preloaded into a command, whose first message it holds back until the other end has hung up.
#include <poll.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    static bool has_waited;
    if (!has_waited)
        poll(&(struct pollfd){fd, 0, 0}, 1, -1);
    has_waited = true;
    return syscall(SYS_sendmsg, fd, message, flags);
}
