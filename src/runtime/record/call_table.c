// What each system call writes into the program's memory. A call that is missing here, and has no
// code of its own, ends the recording.
#include "runtime/record/calls.h"

// The kernel's own structures, which libc's do not always equal.
enum {
    STAT = 144,
    STATFS = 120,
    STATX = 256,
    TIMESPEC = 16,
    TIMER = 32,
    RUSAGE = 144,
    SIGINFO = 128,
    RLIMIT = 16,
    TIMEX = 208,
    EPOLL_EVENT = 12,
    POLLFD = 8,
    UTSNAME = 390,
    SYSINFO = 112,
};

// Newer than the oldest headers that we build with.
enum {
    SYS_CACHESTAT = 451,
    SYS_FCHMODAT2,
    SYS_MAP_SHADOW_STACK,
    SYS_FUTEX_WAKE,
    SYS_FUTEX_WAIT,
    SYS_FUTEX_REQUEUE,
    SYS_STATMOUNT,
    SYS_LISTMOUNT,
    SYS_LSM_GET_SELF_ATTR,
    SYS_LSM_SET_SELF_ATTR,
    SYS_LSM_LIST_MODULES,
    SYS_MSEAL,
};

// clang-format off
#define CALL(name, blocking, ...) [SYS_##name] = {blocking, {__VA_ARGS__}}
#define PLAIN(name) [SYS_##name] = {.blocking = QUICK}
#define ABSENT(name) [SYS_##name] = {.blocking = REFUSED}
#define SLOW(name) [SYS_##name] = {.blocking = MAY_BLOCK}

static const struct call_rule rules[] = {
    // Reading and writing.
    CALL(read, MAY_BLOCK, BYTES(1, 2)), CALL(pread64, MAY_BLOCK, BYTES(1, 2)),
    CALL(readv, MAY_BLOCK, VECTOR(1, 2)), CALL(preadv, MAY_BLOCK, VECTOR(1, 2)),
    CALL(preadv2, MAY_BLOCK, VECTOR(1, 2)),
    SLOW(write), SLOW(pwrite64), SLOW(writev), SLOW(pwritev), SLOW(pwritev2), SLOW(tee),
    CALL(sendfile, MAY_BLOCK, UPDATED(2, 8)),
    CALL(splice, MAY_BLOCK, UPDATED(1, 8), UPDATED(3, 8)),
    CALL(copy_file_range, MAY_BLOCK, UPDATED(1, 8), UPDATED(3, 8)),
    PLAIN(lseek), SLOW(fsync), SLOW(fdatasync), SLOW(sync), SLOW(syncfs), SLOW(sync_file_range),
    SLOW(fallocate), SLOW(readahead), PLAIN(fadvise64), SLOW(flock), SLOW(truncate),
    SLOW(ftruncate),

    // Descriptors.
    SLOW(open), SLOW(openat), SLOW(openat2), SLOW(creat), SLOW(open_by_handle_at), SLOW(close),
    PLAIN(close_range), PLAIN(dup), PLAIN(dup2), PLAIN(dup3), PLAIN(memfd_create),
    CALL(pipe, QUICK, FIXED(0, 8)), CALL(pipe2, QUICK, FIXED(0, 8)),
    PLAIN(eventfd), PLAIN(eventfd2), PLAIN(signalfd), PLAIN(signalfd4), PLAIN(inotify_init),
    PLAIN(inotify_init1), PLAIN(inotify_add_watch), PLAIN(inotify_rm_watch), PLAIN(fanotify_init),
    PLAIN(fanotify_mark), PLAIN(pidfd_open), PLAIN(pidfd_getfd),

    // Names and attributes.
    CALL(stat, MAY_BLOCK, FIXED(1, STAT)), CALL(lstat, MAY_BLOCK, FIXED(1, STAT)),
    CALL(fstat, QUICK, FIXED(1, STAT)), CALL(newfstatat, MAY_BLOCK, FIXED(2, STAT)),
    CALL(statx, MAY_BLOCK, FIXED(4, STATX)),
    CALL(statfs, MAY_BLOCK, FIXED(1, STATFS)), CALL(fstatfs, MAY_BLOCK, FIXED(1, STATFS)),
    CALL(getdents, MAY_BLOCK, BYTES(1, 2)), CALL(getdents64, MAY_BLOCK, BYTES(1, 2)),
    CALL(getcwd, QUICK, BYTES(0, 1)),
    CALL(readlink, MAY_BLOCK, BYTES(1, 2)), CALL(readlinkat, MAY_BLOCK, BYTES(2, 3)),
    CALL(getxattr, MAY_BLOCK, BYTES(2, 3)), CALL(lgetxattr, MAY_BLOCK, BYTES(2, 3)),
    CALL(fgetxattr, MAY_BLOCK, BYTES(2, 3)), CALL(listxattr, MAY_BLOCK, BYTES(1, 2)),
    CALL(llistxattr, MAY_BLOCK, BYTES(1, 2)), CALL(flistxattr, MAY_BLOCK, BYTES(1, 2)),
    CALL(name_to_handle_at, QUICK, UPDATED(2, 136), UPDATED(3, 8)),
    SLOW(setxattr), SLOW(lsetxattr), SLOW(fsetxattr), SLOW(removexattr), SLOW(lremovexattr),
    SLOW(fremovexattr), SLOW(access), SLOW(faccessat), SLOW(faccessat2), SLOW(chdir), SLOW(fchdir),
    SLOW(rename), SLOW(renameat), SLOW(renameat2), SLOW(mkdir), SLOW(mkdirat), SLOW(rmdir),
    SLOW(link), SLOW(linkat), SLOW(unlink), SLOW(unlinkat), SLOW(symlink), SLOW(symlinkat),
    SLOW(chmod), SLOW(fchmod), SLOW(fchmodat), SLOW(chown), SLOW(fchown), SLOW(lchown),
    SLOW(fchownat), SLOW(utime), SLOW(utimes), SLOW(futimesat), SLOW(utimensat), SLOW(mknod),
    SLOW(mknodat), PLAIN(umask), [SYS_FCHMODAT2] = {.blocking = MAY_BLOCK},
    [SYS_CACHESTAT] = {QUICK, {FIXED(2, 40)}},
    [SYS_STATMOUNT] = {QUICK, {ARRAY(1, 2, 1)}}, [SYS_LISTMOUNT] = {QUICK, {RESULT(1, 2, 8)}},

    // Waiting.
    CALL(poll, WAITS, ARRAY(0, 1, POLLFD)),
    CALL(ppoll, WAITS, ARRAY(0, 1, POLLFD), UPDATED(2, TIMESPEC)),
    CALL(select, WAITS, BITS(1, 0), BITS(2, 0), BITS(3, 0), UPDATED(4, TIMESPEC)),
    CALL(pselect6, WAITS, BITS(1, 0), BITS(2, 0), BITS(3, 0), UPDATED(4, TIMESPEC)),
    CALL(epoll_wait, WAITS, RESULT(1, 2, EPOLL_EVENT)),
    CALL(epoll_pwait, WAITS, RESULT(1, 2, EPOLL_EVENT)),
    CALL(epoll_pwait2, WAITS, RESULT(1, 2, EPOLL_EVENT)),
    PLAIN(epoll_create), PLAIN(epoll_create1), PLAIN(epoll_ctl),
    CALL(nanosleep, WAITS, UPDATED(1, TIMESPEC)), CALL(clock_nanosleep, WAITS, UPDATED(3, TIMESPEC)),
    [SYS_pause] = {.blocking = WAITS}, [SYS_sched_yield] = {.blocking = WAITS}, [SYS_futex_waitv] = {.blocking = WAITS},
    [SYS_FUTEX_WAKE] = {.blocking = QUICK}, [SYS_FUTEX_WAIT] = {.blocking = WAITS}, [SYS_FUTEX_REQUEUE] = {.blocking = QUICK},
    CALL(wait4, WAITS, UPDATED(1, 4), UPDATED(3, RUSAGE)),
    CALL(waitid, WAITS, UPDATED(2, SIGINFO), UPDATED(4, RUSAGE)),

    // Sockets.
    PLAIN(socket), PLAIN(bind), PLAIN(listen), PLAIN(shutdown), PLAIN(setsockopt), SLOW(connect),
    SLOW(sendto), SLOW(sendmsg), CALL(sendmmsg, MAY_BLOCK, ARRAY(1, 2, 64)),
    CALL(socketpair, QUICK, FIXED(3, 8)),
    CALL(accept, MAY_BLOCK, LENGTH_AT(1, 2)), CALL(accept4, MAY_BLOCK, LENGTH_AT(1, 2)),
    CALL(getsockname, QUICK, LENGTH_AT(1, 2)), CALL(getpeername, QUICK, LENGTH_AT(1, 2)),
    CALL(getsockopt, QUICK, LENGTH_AT(3, 4)),
    CALL(recvfrom, MAY_BLOCK, BYTES(1, 2), LENGTH_AT(4, 5)),
    CALL(recvmsg, MAY_BLOCK, {OUT_MESSAGE, 1, 0, 0}),
    CALL(recvmmsg, MAY_BLOCK, {OUT_MESSAGES, 1, 2, 0}, UPDATED(4, TIMESPEC)),

    // Time.
    CALL(time, QUICK, FIXED(0, 8)), CALL(gettimeofday, QUICK, FIXED(0, TIMESPEC), FIXED(1, 8)),
    CALL(clock_gettime, QUICK, FIXED(1, TIMESPEC)), CALL(clock_getres, QUICK, FIXED(1, TIMESPEC)),
    CALL(times, QUICK, UPDATED(0, 32)), PLAIN(alarm), PLAIN(settimeofday), PLAIN(clock_settime),
    CALL(adjtimex, QUICK, UPDATED(0, TIMEX)), CALL(clock_adjtime, QUICK, UPDATED(1, TIMEX)),
    CALL(getitimer, QUICK, FIXED(1, TIMER)), CALL(setitimer, QUICK, UPDATED(2, TIMER)),
    CALL(timer_create, QUICK, FIXED(2, 4)), CALL(timer_settime, QUICK, UPDATED(3, TIMER)),
    CALL(timer_gettime, QUICK, FIXED(1, TIMER)), PLAIN(timer_getoverrun), PLAIN(timer_delete),
    PLAIN(timerfd_create), CALL(timerfd_settime, QUICK, UPDATED(3, TIMER)),
    CALL(timerfd_gettime, QUICK, FIXED(1, TIMER)),

    // Signals.
    PLAIN(kill), PLAIN(tkill), PLAIN(tgkill), PLAIN(rt_sigqueueinfo), PLAIN(rt_tgsigqueueinfo),
    PLAIN(pidfd_send_signal),
    [SYS_rt_sigsuspend] = {.blocking = WAITS}, CALL(rt_sigtimedwait, WAITS, FIXED(1, SIGINFO)),

    // Identity, limits and scheduling.
    PLAIN(getpid), PLAIN(gettid), PLAIN(getppid), PLAIN(getuid), PLAIN(geteuid), PLAIN(getgid),
    PLAIN(getegid), PLAIN(getpgrp), PLAIN(getpgid), PLAIN(getsid), PLAIN(setpgid), PLAIN(setsid),
    PLAIN(setuid), PLAIN(setgid), PLAIN(setreuid), PLAIN(setregid), PLAIN(setresuid),
    PLAIN(setresgid), PLAIN(setfsuid), PLAIN(setfsgid), PLAIN(setgroups), PLAIN(capset),
    CALL(getresuid, QUICK, FIXED(0, 4), FIXED(1, 4), FIXED(2, 4)),
    CALL(getresgid, QUICK, FIXED(0, 4), FIXED(1, 4), FIXED(2, 4)),
    CALL(getgroups, QUICK, RESULT(1, 0, 4)), CALL(capget, QUICK, UPDATED(0, 8), UPDATED(1, 24)),
    CALL(uname, QUICK, FIXED(0, UTSNAME)), CALL(sysinfo, QUICK, FIXED(0, SYSINFO)),
    CALL(getrlimit, QUICK, FIXED(1, RLIMIT)), PLAIN(setrlimit),
    CALL(prlimit64, QUICK, UPDATED(3, RLIMIT)), CALL(getrusage, QUICK, FIXED(1, RUSAGE)),
    PLAIN(getpriority), PLAIN(setpriority), PLAIN(ioprio_get), PLAIN(ioprio_set),
    PLAIN(sched_setparam), PLAIN(sched_setscheduler), PLAIN(sched_getscheduler),
    PLAIN(sched_get_priority_max), PLAIN(sched_get_priority_min), PLAIN(sched_setaffinity),
    PLAIN(sched_setattr), CALL(sched_getattr, QUICK, ARRAY(1, 2, 1)),
    CALL(sched_getparam, QUICK, FIXED(1, 4)), CALL(sched_getaffinity, QUICK, BYTES(2, 1)),
    CALL(sched_rr_get_interval, QUICK, FIXED(1, TIMESPEC)),
    CALL(getcpu, QUICK, FIXED(0, 4), FIXED(1, 4)), CALL(getrandom, MAY_BLOCK, BYTES(0, 1)),
    PLAIN(set_robust_list), CALL(get_robust_list, QUICK, FIXED(1, 8), FIXED(2, 8)),
    PLAIN(set_tid_address), PLAIN(personality), PLAIN(membarrier), PLAIN(kcmp),
    CALL(process_vm_readv, QUICK, VECTOR(1, 2)),

    // Memory, where its content stays as it is.
    PLAIN(madvise), SLOW(msync), PLAIN(mlock), PLAIN(mlock2), PLAIN(munlock), PLAIN(mlockall),
    PLAIN(munlockall), PLAIN(mbind), PLAIN(set_mempolicy), PLAIN(set_mempolicy_home_node),
    PLAIN(migrate_pages),
    CALL(get_mempolicy, QUICK, FIXED(0, 4), BITS(1, 2)), CALL(move_pages, QUICK, ARRAY(4, 1, 4)),

    // System V and POSIX queues, semaphores and segments.
    PLAIN(shmget), PLAIN(semget), PLAIN(msgget), SLOW(semop), SLOW(semtimedop), SLOW(msgsnd),
    PLAIN(mq_open), PLAIN(mq_unlink), PLAIN(mq_notify), SLOW(mq_timedsend),
    CALL(mq_timedreceive, MAY_BLOCK, BYTES(1, 2), FIXED(3, 4)),
    CALL(mq_getsetattr, QUICK, UPDATED(2, 64)),

    // Administration.
    SLOW(mount), SLOW(umount2), PLAIN(chroot), PLAIN(pivot_root), PLAIN(unshare), PLAIN(setns),
    PLAIN(sethostname), PLAIN(setdomainname), PLAIN(open_tree), PLAIN(move_mount), PLAIN(fsopen),
    PLAIN(fsconfig), PLAIN(fsmount), PLAIN(fspick), PLAIN(mount_setattr), PLAIN(vhangup),
    PLAIN(landlock_create_ruleset), PLAIN(landlock_add_rule), PLAIN(landlock_restrict_self),
    SLOW(swapon), SLOW(swapoff), PLAIN(acct), PLAIN(reboot), SLOW(init_module), SLOW(finit_module),
    SLOW(delete_module), SLOW(kexec_load), SLOW(kexec_file_load), PLAIN(process_mrelease),
    CALL(ustat, QUICK, FIXED(1, 32)),
    PLAIN(add_key), SLOW(request_key), CALL(syslog, MAY_BLOCK, BYTES(1, 2)),

    // The kernel would change memory behind our back.
    ABSENT(rseq), ABSENT(io_setup), ABSENT(io_uring_setup),
    ABSENT(userfaultfd), ABSENT(perf_event_open), ABSENT(pkey_alloc),
    ABSENT(pkey_free), ABSENT(memfd_secret),
    [SYS_MAP_SHADOW_STACK] = {.blocking = REFUSED}, [SYS_MSEAL] = {.blocking = REFUSED},
    ABSENT(process_madvise), ABSENT(remap_file_pages),

    // Optional in a kernel's configuration, and seldom missed.
    ABSENT(sysfs), ABSENT(uselib), ABSENT(quotactl), ABSENT(quotactl_fd), ABSENT(iopl), ABSENT(ioperm),
    [SYS_LSM_GET_SELF_ATTR ... SYS_LSM_LIST_MODULES] = {.blocking = REFUSED},

    // Numbers that no x86-64 kernel of ours serves.
    ABSENT(_sysctl), ABSENT(create_module), ABSENT(get_kernel_syms), ABSENT(query_module),
    ABSENT(nfsservctl), ABSENT(getpmsg), ABSENT(putpmsg), ABSENT(afs_syscall), ABSENT(tuxcall),
    ABSENT(security), ABSENT(set_thread_area), ABSENT(get_thread_area), ABSENT(lookup_dcookie),
    ABSENT(epoll_ctl_old), ABSENT(epoll_wait_old), ABSENT(vserver),
    [SYS_rseq + 1 ... SYS_pidfd_send_signal - 1] = {.blocking = REFUSED},
};
// clang-format on

struct call_rule rule_of_number(long number)
{
    if ((unsigned long)number < COUNT_OF(rules))
        return rules[number];
    // Newer calls count as absent. Those of the x32 interface are real, and unknown to us.
    return RULE(number > 0 && number & 1 << 30 ? UNKNOWN_CALL : REFUSED);
}
