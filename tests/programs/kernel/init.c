// The only program of a guest whose memory the tests dump. It starts tasks that sleep in known
// ways, then obeys lines from the console and answers each with "DONE n":
//   truth          prints every task with its stack, as /proc has them
//   run NAME CPU   starts a workload of workloads.h on that CPU
//   end            ends the workloads
//   panic          crashes the kernel
#define _GNU_SOURCE
#include <dirent.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "workloads.h"

static void sleeper(void)
{
    if (setuid(1234) == 0)
        sleep(1000000);
}

static void pipe_reader(void)
{
    int ends[2];
    pipe(ends);
    read(ends[0], buffer, 1);
}

static void pipe_writer(void)
{
    int ends[2];
    pipe(ends);
    for (;;)
        write(ends[1], buffer, sizeof buffer);
}

static void module_reader(void)
{
    read(open_tunnel("quiet0", false), buffer, 2000);
}

static void stopped(void)
{
    raise(SIGSTOP);
}

static void zombie(void)
{
}

// The parent sleeps uninterruptibly until its child ends.
static void vfork_wait(void)
{
    if (syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0, 0, 0, 0) == 0)
        pause();
}

static void *futex_thread(void *name)
{
    static int word;
    prctl(PR_SET_NAME, name);
    syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0);
    return NULL;
}

static void futex_wait(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, futex_thread, "futex-thread");
    futex_thread("futex-wait");
}

static pid_t start(const char *name, int cpu, void (*body)(void))
{
    pid_t child = fork();
    if (child)
        return child;
    setpgid(0, 0);
    prctl(PR_SET_NAME, name);
    if (cpu >= 0) {
        cpu_set_t set;
        CPU_ZERO(&set);
        CPU_SET(cpu, &set);
        sched_setaffinity(0, sizeof set, &set);
    }
    body();
    _exit(0);
}

static const char *task_file(int pid, int tid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", pid, tid, name);
    int fd = open(path, O_RDONLY);
    ssize_t size = read(fd, buffer, sizeof buffer - 1);
    close(fd);
    buffer[size > 0 ? size : 0] = '\0';
    return buffer;
}

static void print_process(int pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        int tid = atoi(entry->d_name);
        const char *name_end = tid ? strrchr(task_file(pid, tid, "stat"), ')') : NULL;
        if (!name_end)
            continue;
        printf("TASK %d %d %c ", tid, pid, name_end[2]);
        fputs(task_file(pid, tid, "comm"), stdout);
        fputs(task_file(pid, tid, "stack"), stdout);
    }
    if (folder)
        closedir(folder);
}

static void print_truth(void)
{
    DIR *folder = opendir("/proc");
    for (struct dirent *entry; (entry = readdir(folder));)
        if (atoi(entry->d_name) > 0)
            print_process(atoi(entry->d_name));
    closedir(folder);
}

static void obey(const char *line)
{
    static pid_t running[8];
    static size_t count;
    char name[32];
    int cpu;
    if (strcmp(line, "truth\n") == 0)
        print_truth();
    if (strcmp(line, "panic\n") == 0)
        write(open("/proc/sysrq-trigger", O_WRONLY), "c", 1);
    while (strcmp(line, "end\n") == 0 && count) {
        kill(-running[--count], SIGKILL);
        waitpid(running[count], NULL, 0);
    }
    if (sscanf(line, "run %31s %d", name, &cpu) != 2)
        return;
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
        if (strcmp(workloads[i].name, name) == 0)
            running[count++] = start(name, cpu, workloads[i].body);
    usleep(50000);
}

int main(void)
{
    mount("proc", "/proc", "proc", 0, NULL);
    mount("dev", "/dev", "devtmpfs", 0, NULL);
    mount("tmp", "/tmp", "tmpfs", 0, NULL);
    // The first tells QEMU where VMCOREINFO is, so that it lands in the dumps' notes.
    syscall(SYS_finit_module, open("/qemu_fw_cfg.ko", O_RDONLY), "", 0);
    syscall(SYS_finit_module, open("/tun.ko", O_RDONLY), "", 0);
    start("sleeper", -1, sleeper);
    start("pipe-reader", -1, pipe_reader);
    start("pipe-writer", -1, pipe_writer);
    start("module-reader", -1, module_reader);
    start("futex-wait", -1, futex_wait);
    start("stopped", -1, stopped);
    start("zombie", -1, zombie);
    start("vfork-wait", -1, vfork_wait);
    static const char started[] = "init: the sleepers have started\n";
    write(open("/dev/kmsg", O_WRONLY), started, strlen(started));
    char line[80] = "";
    int done = 0;
    do {
        obey(line);
        printf("DONE %d\n", done++);
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
    return 0;
}
