// Rules for the calls whose outputs depend on a command.
#include <asm/ioctls.h>
#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/if_tun.h>
#include <linux/keyctl.h>
#include <linux/serial.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>

#include "runtime/record/calls.h"

enum {
    TERMIOS = 36,
    IFREQ = 40,
    FLOCK = 32,
    IPC_STATE = 120, // the largest of the three kinds
};

static struct call_rule terminal_rule(unsigned request)
{
    switch (request) {
    case TCGETS:
    case TIOCGLCKTRMIOS:
        return RULE(QUICK, {FIXED(2, TERMIOS)});
    case TCGETA:
        return RULE(QUICK, {FIXED(2, 18)});
    case TIOCGICOUNT:
        return RULE(QUICK, {FIXED(2, sizeof(struct serial_icounter_struct))});
    case TIOCGSERIAL:
        return RULE(QUICK, {FIXED(2, sizeof(struct serial_struct))});
    case TIOCGWINSZ:
    case FIOQSIZE:
        return RULE(QUICK, {FIXED(2, 8)});
    case TIOCGPGRP:
    case TIOCGSID:
    case TIOCOUTQ:
    case FIONREAD:
    case TIOCMGET:
    case TIOCGETD:
    case TIOCGSOFTCAR:
        return RULE(QUICK, {FIXED(2, 4)});
    case TCSETS ... TCSETSF:
    case TCSETA ... TIOCSCTTY:
    case TIOCSPGRP:
    case TIOCSTI:
    case TIOCSWINSZ:
    case TIOCMBIS ... TIOCMSET:
    case TIOCCONS:
    case TIOCPKT ... TIOCSETD:
    case TCSBRKP:
    case TIOCSBRK:
    case TIOCCBRK:
    case TIOCGPTPEER:
    case TIOCSSERIAL:
    case TIOCMIWAIT:
    case TIOCVHANGUP:
    case FIONCLEX ... FIOASYNC:
        return RULE(MAY_BLOCK);
    default:
        return RULE(UNKNOWN_CALL);
    }
}

static struct call_rule socket_rule(unsigned request)
{
    enum {
        FIO_SET_OWNER = 0x8901,
        FIO_GET_OWNER = 0x8903,
        AT_MARK = 0x8905,
        GET_STAMP_NS = 0x8907
    };
    switch (request) {
    case FIO_SET_OWNER:
    case FIO_SET_OWNER + 1:
    case SIOCADDRT:
    case SIOCDELRT:
    case SIOCDARP:
    case SIOCSARP:
    case SIOCGSKNS:
        return RULE(QUICK);
    case FIO_GET_OWNER ... AT_MARK:
    case SIOCOUTQNSD:
        return RULE(QUICK, {FIXED(2, 4)});
    case AT_MARK + 1 ... GET_STAMP_NS:
        return RULE(QUICK, {FIXED(2, 16)});
    case SIOCGARP:
        return RULE(QUICK, {UPDATED(2, sizeof(struct arpreq))});
    case SIOCGIFNAME:
    case SIOCGIFFLAGS ... SIOCSIFTXQLEN:
    case SIOCGIFMAP:
        return RULE(QUICK, {UPDATED(2, IFREQ)});
    default:
        return RULE(UNKNOWN_CALL);
    }
}

// A request's number says what it writes, but not whether its structure points to more. These
// families are known not to: terminals, randomness, clocks, watchdogs, block devices, files and
// their systems, epoll, namespaces, process descriptors.
static bool is_flat(unsigned request)
{
    enum {
        CLONE = 9,
        CLONE_RANGE = 13,
        GET_LABEL = 49,
        BTRFS_FIND_INODE = 18,
        BTRFS_VOLUME_FLAGS = 25,
        BTRFS_SYSTEM_INFO = 31,
    };
    unsigned number = _IOC_NR(request);
    switch (_IOC_TYPE(request)) {
    case 'T':
    case 'R':
    case 'W':
        return _IOC_DIR(request) != _IOC_NONE;
    case 'p':
        return number <= 20; // the real-time clock's; others share the letter
    case 'f':
        return number <= 2;
    case 'X': // direct I/O's sizes, attributes; freezing, thawing, trimming
        return (number >= 30 && number <= 32) || (number >= 119 && number <= 121);
    case 'v':
        return number <= 2 && _IOC_SIZE(request) == sizeof(long);
    case 0x12:
        return (number >= 112 && number <= 114) || request == BLKGETDISKSEQ;
    case 0x94:
        return number == CLONE || number == CLONE_RANGE || number == GET_LABEL ||
               number == BTRFS_FIND_INODE || number == BTRFS_VOLUME_FLAGS ||
               number == BTRFS_SYSTEM_INFO;
    case 0x15:
    case 0x8a:
        return number <= 2;
    case 0xff:
        return number <= 11;
    case 0xb7:
        return true;
    default:
        return false;
    }
}

static struct call_rule extents_rule(uint64_t address)
{
    struct fiemap head = {0};
    guest_read(&head, address, sizeof head);
    uint64_t size =
        MIN(head.fm_extent_count, 1U << 24) * sizeof(struct fiemap_extent) + sizeof head;
    return RULE(MAY_BLOCK, {UPDATED(2, (uint32_t)size)});
}

static struct call_rule sharing_rule(uint64_t address)
{
    struct file_dedupe_range head = {0};
    guest_read(&head, address, sizeof head);
    size_t size = sizeof head + head.dest_count * sizeof *head.info;
    return RULE(MAY_BLOCK, {UPDATED(2, (uint32_t)size)});
}

static struct call_rule ioctl_rule(unsigned request, uint64_t argument)
{
    switch (request) {
    case BLKGETSIZE:
    case BLKRAGET:
        return RULE(QUICK, {FIXED(2, 8)});
    case BLKSSZGET:
    case BLKROGET:
    case BLKIOMIN:
    case BLKIOOPT:
    case BLKALIGNOFF:
    case BLKPBSZGET:
    case BLKDISCARDZEROES:
    case FIGETBSZ:
        return RULE(QUICK, {FIXED(2, 4)});
    case BLKSECTGET:
    case BLKROTATIONAL:
        return RULE(QUICK, {FIXED(2, 2)});
    case FIBMAP:
        return RULE(MAY_BLOCK, {UPDATED(2, 4)});
    case BLKFLSBUF:
    case BLKRRPART:
    case BLKDISCARD:
    case BLKZEROOUT:
        return RULE(MAY_BLOCK);
    case TUNSETIFF: // their numbers understate what they write
    case TUNGETIFF:
        return RULE(QUICK, {UPDATED(2, IFREQ)});
    case FIDEDUPERANGE:
        return sharing_rule(argument);
    case FS_IOC_FIEMAP:
        return extents_rule(argument);
    default:
        break;
    }
    if (is_flat(request))
        return _IOC_DIR(request) & _IOC_READ ? RULE(MAY_BLOCK, {UPDATED(2, _IOC_SIZE(request))})
                                             : RULE(MAY_BLOCK);
    return _IOC_TYPE(request) == 'T' ? terminal_rule(request) : socket_rule(request);
}

static struct call_rule fcntl_rule(int command)
{
    switch (command) {
    case F_GETLK:
    case F_OFD_GETLK:
        return RULE(QUICK, {UPDATED(2, FLOCK)});
    case F_GETOWN_EX:
    case F_GET_RW_HINT:
    case F_GET_FILE_RW_HINT:
        return RULE(QUICK, {FIXED(2, 8)});
    case F_SETLKW:
    case F_OFD_SETLKW:
        return RULE(MAY_BLOCK);
    default:
        return RULE(QUICK);
    }
}

static struct call_rule prctl_rule(int option, uint64_t argument)
{
    enum {
        GET_AUXV = 0x41555856,
        SET_MDWE = 65,
        GET_MDWE = 66,
        GET_MEMORY_MERGE = 68
    };
    switch (option) {
    case PR_GET_PDEATHSIG:
    case PR_GET_TSC:
    case PR_GET_CHILD_SUBREAPER:
        return RULE(QUICK, {FIXED(1, 4)});
    case PR_GET_NAME:
        return RULE(QUICK, {FIXED(1, 16)});
    case PR_GET_TID_ADDRESS:
        return RULE(QUICK, {FIXED(1, 8)});
    case GET_AUXV:
        return RULE(QUICK, {BYTES(1, 2)});
    case PR_SET_TSC:
        return RULE(argument == PR_TSC_ENABLE ? QUICK : UNKNOWN_CALL);
    case PR_SET_MM:
    case PR_SET_SYSCALL_USER_DISPATCH:
        return RULE(UNKNOWN_CALL);
    case PR_SCHED_CORE:
        return RULE(QUICK, {UPDATED(4, 8)});
    default:
        return RULE(QUICK);
    }
}

static struct call_rule semaphore_rule(const struct call *call)
{
    struct semid_ds state = {0};
    if ((call->args[2] & 0xff) != GETALL)
        return RULE(QUICK, {UPDATED(3, (call->args[2] & 0xff) == SETVAL ? 0 : sizeof state)});
    SYS(semctl, call->args[0], 0, IPC_STAT, &state);
    return RULE(QUICK, {FIXED(3, (uint32_t)state.sem_nsems * 2)});
}

static struct call_rule socket_option_rule(const struct call *call)
{
    uint32_t count = 0;
    if ((int)call->args[1] != SOL_SOCKET || (int)call->args[2] != SO_GET_FILTER)
        return rule_of_number(SYS_getsockopt);
    guest_read(&count, call->args[4], sizeof count); // of instructions, not bytes
    uint32_t size = MIN(count, BPF_MAXINSNS) * sizeof(struct sock_filter);
    return RULE(QUICK, {UPDATED(3, size), UPDATED(4, 4)});
}

static struct call_rule key_rule(int command)
{
    switch (command) {
    case KEYCTL_DESCRIBE:
    case KEYCTL_READ:
    case KEYCTL_GET_SECURITY:
        return RULE(MAY_BLOCK, {ARRAY(2, 3, 1)});
    case KEYCTL_CAPABILITIES:
        return RULE(QUICK, {ARRAY(1, 2, 1)});
    case KEYCTL_DH_COMPUTE ... KEYCTL_PKEY_VERIFY:
        return RULE(UNKNOWN_CALL);
    default:
        return RULE(MAY_BLOCK);
    }
}

struct call_rule rule_of_call(const struct call *call)
{
    const uint64_t *args = call->args;
    switch (call->number) {
    case SYS_ioctl:
        return ioctl_rule((unsigned)args[1], args[2]);
    case SYS_fcntl:
        return fcntl_rule((int)args[1]);
    case SYS_prctl:
        return prctl_rule((int)args[0], args[1]);
    case SYS_getsockopt:
        return socket_option_rule(call);
    case SYS_keyctl:
        return key_rule((int)args[0]);
    case SYS_recvfrom: // with this flag, TCP throws the bytes away and leaves the buffer alone
        return args[3] & MSG_TRUNC ? RULE(MAY_BLOCK, {ARRAY(1, 2, 1), LENGTH_AT(4, 5)})
                                   : rule_of_number(SYS_recvfrom);
    case SYS_mincore:
        return RULE(QUICK, {FIXED(2, (uint32_t)(page_up(args[1]) / GUEST_PAGE))});
    case SYS_msgrcv:
        return RULE(MAY_BLOCK, {UPDATED(1, (uint32_t)(sizeof(long) + args[2]))});
    case SYS_shmctl:
        return RULE(QUICK, {UPDATED(2, sizeof(struct shmid_ds))});
    case SYS_msgctl:
        return RULE(QUICK, {UPDATED(2, IPC_STATE)});
    case SYS_semctl:
        return semaphore_rule(call);
    case SYS_restart_syscall: // of a call made before we came: only poll has an output that matters
        return args[1] && args[1] <= 4096 && args[0] > GUEST_PAGE ? RULE(WAITS, {ARRAY(0, 1, 8)})
                                                                  : RULE(WAITS);
    case SYS_poll:
        return (int)args[2] ? rule_of_number(SYS_poll) : RULE(QUICK, {ARRAY(0, 1, 8)});
    case SYS_epoll_wait:
    case SYS_epoll_pwait: {
        struct call_rule rule = rule_of_number(call->number);
        rule.blocking = (int)args[3] ? WAITS : QUICK;
        return rule;
    }
    default:
        return rule_of_number(call->number);
    }
}
