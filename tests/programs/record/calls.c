// System calls that write to memory in ways of their own.
#include "cases.h"

#include <aio.h>
#include <dirent.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/fiemap.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/keyctl.h>
#include <linux/sockios.h>
#include <mqueue.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pty.h>
#include <pwd.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <sys/times.h>
#include <sys/timex.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/xattr.h>

static _Alignas(PAGE) union {
    char bytes[2 * PAGE];
    int number;
} buffer;
#define OUT ((void *)&buffer)

// Shows the result and all that the call did to the buffer, whether it works here or not.
#define PROBE(call)                                                                                \
    do {                                                                                           \
        printf("%s: %ld ", #call, (long)(call));                                                   \
        SHOW_BYTES(buffer);                                                                        \
        memset(&buffer, 0, sizeof buffer);                                                         \
    } while (0)

static void *wait_for_ever(void *unused)
{
    for (;;)
        pause();
    return unused;
}

// With a second thread, the recorder takes another route.
#define CASE_TWICE(name)                                                                           \
    static void name(void);                                                                        \
    CASE(name)                                                                                     \
    {                                                                                              \
        name();                                                                                    \
        start_thread(wait_for_ever, NULL);                                                         \
        name();                                                                                    \
    }                                                                                              \
    static void name(void)

CASE_TWICE(facts)
{
    PROBE(uname(OUT));
    PROBE(sysinfo(OUT));
    PROBE(times(OUT));
    PROBE(getrusage(RUSAGE_THREAD, OUT));
    PROBE(getrlimit(RLIMIT_STACK, OUT));
    PROBE(getgroups(100, OUT));
    PROBE(getresuid(OUT, OUT + 4, OUT + 8));
    PROBE(sched_getaffinity(0, 128, OUT));
    PROBE(sched_rr_get_interval(0, OUT));
    PROBE(syscall(SYS_sched_getattr, 0, OUT, 56, 0));
    PROBE(syscall(SYS_get_mempolicy, OUT, OUT + 8, 1024, 0, 0));
    PROBE(syscall(SYS_get_robust_list, 0, OUT, OUT + 8));
    PROBE(syscall(SYS_keyctl, KEYCTL_DESCRIBE, KEY_SPEC_USER_KEYRING, OUT, 100));
    PROBE(syscall(SYS_sysfs, 2, 0, OUT));
    PROBE(adjtimex(OUT));
    PROBE(prctl(PR_GET_NAME, OUT));
    PROBE(prctl(PR_GET_TID_ADDRESS, OUT));
    PROBE(getcwd(OUT, PAGE));
    PROBE(getpwuid(0)->pw_name[0]);
    buffer.number = 0x20080522;
    PROBE(syscall(SYS_capget, OUT, OUT + 8));
}

CASE_TWICE(files)
{
    int fd = random_file("data", 3 * PAGE), watcher = inotify_init();
    struct iovec parts[] = {{OUT, 10}, {NULL, 0}, {OUT + 100, 5000}};
    CHECK(inotify_add_watch(watcher, ".", IN_ALL_EVENTS) >= 0);
    PROBE(preadv(fd, parts, 3, 77));
    PROBE(read(open("data", O_RDONLY | O_DIRECT), OUT, PAGE));
    PROBE(read(watcher, OUT, PAGE));
    PROBE(statx(fd, "", AT_EMPTY_PATH, STATX_ALL, OUT));
    PROBE(fstatvfs(fd, OUT));
    PROBE(readlink("/proc/self", OUT, 99));
    PROBE(getdents64(open(".", O_RDONLY), OUT, PAGE));
    PROBE(fsetxattr(fd, "user.a", "value", 5, 0) + fgetxattr(fd, "user.a", OUT, 99));
    PROBE(flistxattr(fd, OUT, 99));
    PROBE(fcntl(fd, F_OFD_GETLK, OUT));
    PROBE(ioctl(fd, FIONREAD, OUT));
    PROBE(ioctl(fd, FS_IOC_GETFLAGS, OUT));
    PROBE(ioctl(fd, FS_IOC_FSGETXATTR, OUT));
    PROBE(ioctl(fd, FS_IOC_GETFSLABEL, OUT));
    PROBE(ioctl(fd, FICLONE, fd));
    *(struct fiemap *)OUT = (struct fiemap){.fm_length = 1 << 20, .fm_extent_count = 8};
    PROBE(ioctl(fd, FS_IOC_FIEMAP, OUT));
    buffer.number = 128;
    PROBE(name_to_handle_at(AT_FDCWD, "data", OUT, OUT + 200, 0));
    PROBE(copy_file_range(fd, OUT, random_file("copy", 0), OUT + 8, 99, 0));
}

CASE_TWICE(terminals)
{
    int master, slave;
    NEEDS(!openpty(&master, &slave, NULL, NULL, &(struct winsize){24, 80, 0, 0}));
    PROBE(tcgetattr(slave, OUT) + tcsetattr(slave, TCSADRAIN, OUT));
    PROBE(ioctl(slave, TIOCGWINSZ, OUT));
    PROBE(ioctl(master, TIOCGPTN, OUT));
    PROBE(ioctl(master, TIOCGPKT, OUT));
    PROBE(ioctl(slave, TIOCOUTQ, OUT));
    PROBE(ioctl(slave, _IOR('T', 0x2a, char[44]), OUT)); // TCGETS2
    PROBE(ioctl(slave, TIOCEXCL) + tcflush(slave, TCIOFLUSH) + tcdrain(slave));
    PROBE(ttyname_r(slave, OUT, 99));
    PROBE(write(master, "line\n", 5) + read(slave, OUT, 99));
}

CASE_TWICE(interfaces)
{
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifconf list = {PAGE, {OUT}};
    struct ifreq request = {.ifr_name = "lo"};
    struct ifaddrs *all;
    PROBE(ioctl(fd, SIOCGIFCONF, &list) + list.ifc_len);
    static const int requests[] = {SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFMTU, SIOCGIFHWADDR};
    for (int i = 0; i < 4; i++)
        PROBE(ioctl(fd, requests[i], memcpy(OUT, "lo", 3)));
    request.ifr_data = OUT;
    buffer.number = ETHTOOL_GLINK;
    PROBE(ioctl(fd, SIOCETHTOOL, &request));
    PROBE(getifaddrs(&all) ? 0 : all->ifa_flags);
}

CASE_TWICE(control_messages)
{
    int pair[2], on = 1, file = random_file("data", 8);
    _Alignas(8) char control[CMSG_SPACE(sizeof file)];
    uint64_t word = random_word();
    CHECK(!socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    CHECK(!setsockopt(pair[1], SOL_SOCKET, SO_PASSCRED, &on, sizeof on));
    CHECK(!setsockopt(pair[1], SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on));
    struct msghdr sent = {NULL, 0, &(struct iovec){&word, 8}, 1, control, sizeof control, 0};
    *CMSG_FIRSTHDR(&sent) = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&sent)), &file, sizeof file);
    for (int i = 0; i < 4; i++)
        CHECK(sendmsg(pair[0], &sent, 0) == 8);
    struct mmsghdr got[2] = {
        {.msg_hdr = {OUT, 99, &(struct iovec){OUT + 100, 3}, 1, OUT + 200, 200}},
        {.msg_hdr = {NULL, 0, &(struct iovec){OUT + 500, 9}, 1, OUT + 600, 20}}};
    PROBE(recvmsg(pair[1], &got[0].msg_hdr, MSG_PEEK | MSG_TRUNC));
    CHECK(got[0].msg_hdr.msg_flags & MSG_TRUNC && got[0].msg_hdr.msg_controllen > 60);
    PROBE(recvmmsg(pair[1], got, 2, 0, NULL));
    CHECK(got[1].msg_len == 8 && got[1].msg_hdr.msg_flags & MSG_CTRUNC);
    PROBE(recv(pair[1], OUT, 2, MSG_TRUNC));
    PROBE(getsockopt(pair[1], SOL_SOCKET, SO_PEERCRED, OUT, &(socklen_t){12}));
}

CASE_TWICE(loopback)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    NEEDS(!bind(server, (void *)&address, sizeof address) && !listen(server, 1));
    CHECK(!getsockname(server, (void *)&address, &(socklen_t){sizeof address}));
    CHECK(!connect(client, (void *)&address, sizeof address));
    int peer = accept4(server, OUT, &(socklen_t){4}, SOCK_CLOEXEC);
    PROBE(sendfile(client, random_file("data", 300), OUT + 64, 300));
    PROBE(poll(memcpy(OUT, &(struct pollfd){peer, POLLIN, 0}, 8), 1, -1));
    PROBE(recv(peer, OUT, 100, MSG_WAITALL));
    CHECK(recv(peer, OUT, 100, MSG_TRUNC) == 100 && !buffer.number); // thrown away
    PROBE(getsockopt(peer, IPPROTO_TCP, TCP_INFO, OUT, &(socklen_t){500}));
    FD_SET(peer, (fd_set *)OUT);
    FD_SET(server, (fd_set *)OUT);
    PROBE(select(peer + 1, OUT, NULL, NULL, NULL));
}

CASE_TWICE(queues_and_semaphores)
{
    long message[] = {5, (long)random_word()};
    int queue = msgget(IPC_PRIVATE, 0600), set = semget(IPC_PRIVATE, 3, 0600);
    PROBE(msgsnd(queue, message, 8, 0) + msgctl(queue, IPC_STAT, OUT));
    PROBE(msgrcv(queue, OUT, 100, 0, 0));
    PROBE(semop(set, &(struct sembuf){2, 9, 0}, 1) + semctl(set, 0, GETALL, OUT));
    PROBE(semctl(set, 0, IPC_STAT, OUT));
    PROBE(msgctl(queue, IPC_RMID, NULL) + semctl(set, 0, IPC_RMID));
    char name[32];
    snprintf(name, sizeof name, "/case-%lx", random_word());
    mqd_t posix = mq_open(name, O_RDWR | O_CREAT, 0600, &(struct mq_attr){0, 2, 16, 0, {0}});
    PROBE(mq_unlink(name) + mq_send(posix, (char *)message, 16, 3) + mq_getattr(posix, OUT));
    PROBE(mq_receive(posix, OUT, 16, OUT + 32));
}

CASE(asynchronous_reads)
{
    struct aiocb request = {random_file("data", 100), .aio_buf = OUT, .aio_nbytes = 100};
    CHECK(!aio_read(&request));
    while (aio_error(&request) == EINPROGRESS)
        sched_yield();
    PROBE(aio_return(&request));
}

CASE_TWICE(output_by_every_route)
{
    int fd = random_file("data", 100000), ends[2], pair[2];
    uint64_t word = random_word();
    struct iovec parts[] = {{&word, 8}, {"text\n", 5}};
    fflush(stdout);
    CHECK(!pipe(ends) && !socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    CHECK(writev(1, parts, 2) == 13 && vmsplice(1, parts + 1, 1, 0) == 5);
    CHECK(sendfile(1, fd, NULL, 30000) > 0 && sendfile(2, fd, &(off_t){5}, 10) == 10);
    CHECK(splice(fd, &(off_t){9}, 1, NULL, 100, 0) == 100);
    CHECK(write(ends[1], &word, 8) == 8 && tee(ends[0], 1, 8, 0) == 8);
    CHECK(splice(ends[0], NULL, 1, NULL, 99, 0) == 8);
    CHECK(write(pair[0], &word, 8) == 8 && splice(pair[1], NULL, 1, NULL, 99, 0) == 8);
    CHECK(sendfile(1, open("/dev/urandom", O_RDONLY), NULL, 16) == 16 || errno == EINVAL);
    CHECK(write(fcntl(2, F_DUPFD, 100), "copy\n", 5) == 5);
    CHECK(write(open("/dev/stdout", O_WRONLY), "by name\n", 8) == 8);
    int saved = dup(1);
    CHECK(dup2(fd, 1) == 1 && write(1, "hidden\n", 7) == 7 && dup2(saved, 1) == 1);
}

CASE(large_transfers)
{
    size_t size = 40 << 20;
    char *bytes = malloc(size);
    CHECK(read(open("/dev/zero", O_RDONLY), memset(bytes, 1, size), size) == (ssize_t)size);
    CHECK(!bytes[size - 1]);
    randomise(bytes, 1 << 20);
    CHECK(write(1, bytes + 1, 3 << 20) == 3 << 20);
    free(bytes);
}

// A kernel may lack any of them.
CASE(newer_requests)
{
    uint64_t process[8] = {1}, mapping[13] = {sizeof mapping, 0, (uintptr_t)&self};
    char volume[17] = "", polling[8] = "";
    SHOW(ioctl((int)syscall(SYS_pidfd_open, getpid(), 0), _IOWR(0xff, 11, process), process));
    SHOW(ioctl(open("/proc/self/maps", O_RDONLY), _IOWR('f', 17, mapping), mapping));
    SHOW(ioctl(open(".", O_RDONLY), _IOR(0x15, 0, volume), volume));
    SHOW(ioctl(epoll_create1(0), _IOR(0x8a, 2, polling), polling));
    SHOW_BYTES(process);
    SHOW_BYTES(mapping);
    SHOW_BYTES(volume);
}

CASE(socket_filter_is_read_back)
{
    struct sock_filter given[4], found[4] = {0};
    socklen_t count = 4;
    int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    for (int i = 0; i < 4; i++)
        given[i] = (struct sock_filter)BPF_STMT(BPF_RET, (uint32_t)random_word());
    struct sock_fprog filter;
    memset(&filter, 0, sizeof filter);
    filter.len = 4;
    filter.filter = given;
    NEEDS(!setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter));
    CHECK(!getsockopt(fd, SOL_SOCKET, SO_GET_FILTER, found, &count));
    CHECK(!memcmp(given, found, sizeof given));
}

CASE(failure_after_writing_a_part)
{
    char *area = map(2 * PAGE, RW, MAP_PRIVATE, -1);
    int ends[2];
    randomise(area, PAGE);
    CHECK(!mprotect(area + PAGE, PAGE, PROT_NONE) && !pipe(ends));
    CHECK(write(ends[1], area, PAGE) == PAGE);
    SHOW(read(ends[0], area + 100, PAGE));
    FAILS(syscall(SYS_stat, "/", area + PAGE - 64), EFAULT);
    show_bytes("area", area, PAGE);
}
