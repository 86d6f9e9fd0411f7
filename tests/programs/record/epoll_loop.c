/* Event loop: epoll over a socketpair (scatter recvmsg), a timerfd and an eventfd fed by a thread.
 * Exit 16. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
    MESSAGES = 20,
    LEN = 50
};
static int sv[2], efd;

static void *producer(void *arg)
{
    unsigned char m[LEN];
    for (int i = 0; i < MESSAGES; i++) {
        if (getrandom(m, LEN, 0) != LEN || write(sv[1], m, LEN) != LEN || eventfd_write(efd, 1))
            _exit(1);
        usleep(m[0] * 4);
    }
    close(sv[1]);
    return arg;
}

int main(void)
{
    struct itimerspec every = {{0, 700000}, {0, 700000}};
    int ep = epoll_create1(0), tfd = timerfd_create(CLOCK_MONOTONIC, 0), eof = 0;
    uint64_t bytes = 0, posts = 0, ticks = 0, hash = 0, v;
    pthread_t t;
    efd = eventfd(0, 0);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sv) || timerfd_settime(tfd, 0, &every, NULL))
        return 1;
    int fds[] = {sv[0], tfd, efd};
    for (int i = 0; i < 3; i++)
        if (epoll_ctl(ep, EPOLL_CTL_ADD, fds[i], &(struct epoll_event){EPOLLIN, {.fd = fds[i]}}))
            return 1;
    if (pthread_create(&t, NULL, producer, NULL))
        return 1;
    while (!eof || posts < MESSAGES || !ticks) {
        struct epoll_event ev[3];
        int n = epoll_wait(ep, ev, 3, 1000);
        for (int i = 0; i < n; i++) {
            int fd = ev[i].data.fd;
            if (fd != sv[0]) {
                if (read(fd, &v, 8) != 8)
                    return 1;
                *(fd == tfd ? &ticks : &posts) += v;
                printf("%c%lu ", fd == tfd ? 'T' : 'E', v);
                continue;
            }
            unsigned char head[7], body[30];
            struct iovec io[] = {{head, sizeof head}, {body, sizeof body}};
            ssize_t got = recvmsg(fd, &(struct msghdr){.msg_iov = io, .msg_iovlen = 2}, 0);
            if (got <= 0) {
                eof = 1;
                epoll_ctl(ep, EPOLL_CTL_DEL, fd, NULL);
                continue;
            }
            for (ssize_t j = 0; j < got; j++)
                hash = hash * 131 + (j < 7 ? head[j] : body[j - 7]);
            bytes += got;
            printf("S%zd ", got);
        }
    }
    pthread_join(t, NULL);
    printf("\nbytes=%lu posts=%lu ticks=%lu hash=%016lx\n", bytes, posts, ticks, hash);
    return bytes == MESSAGES * LEN ? 16 : 1;
}
