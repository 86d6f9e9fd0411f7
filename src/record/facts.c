// What a trace says about itself, and why a recording ended, in words.
#include <inttypes.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "record/living.h"
#include "record/recorder.h"
#include "target/proc.h"

static void add(struct buffer *facts, const char *format, ...) PRINTF_LIKE(2, 3);
static void add(struct buffer *facts, const char *format, ...)
{
    BUFFER_FORMAT_ARGUMENTS(facts, format);
    buffer_putc(facts, '\0');
}

void facts_write(struct recorder *recorder, const char *format, ...)
{
    struct buffer fact = {0};
    BUFFER_FORMAT_ARGUMENTS(&fact, format);
    buffer_putc(&fact, '\0');
    writer_add(recorder->writer, CHUNK_FACTS, 0, &fact);
}

// Adds each string of a /proc file, up to the first of the `stop` characters.
static void add_each(struct buffer *facts, const struct recorder *recorder, const char *file,
                     const char *name, const char *stop)
{
    DEFER(buffer_deinit) struct buffer text = {0};
    proc_read(recorder->dir, living_thread(recorder->dir), file, &text);
    for (size_t at = 0; at < text.size; at += strlen(text.data + at) + 1)
        add(facts, "%s=%.*s", name, (int)strcspn(text.data + at, stop), text.data + at);
}

void facts_write_start(struct recorder *recorder)
{
    struct buffer facts = {0};
    struct utsname system;
    char processor[49], folder[4096] = "";
    uname(&system);
    processor_name(processor);
    SCOPED(close) int dir = living_dir(recorder->dir);
    (void)!readlinkat(dir, "cwd", folder, sizeof folder - 1);
    add(&facts, "recorder=hindcast %s", HINDCAST_VERSION);
    add(&facts, "mode=%s%s%s", recorder->mode,
        recorder->options.manual          ? ", manual"
        : recorder->options.modules.count ? ", modules"
                                          : "",
        recorder->options.chaos ? ", chaos" : "");
    add(&facts, "kernel=%s", system.release);
    add(&facts, "processor=%s", processor);
    add(&facts, "cpu-level=%u", recorder->options.cpu_level);
    add(&facts, "folder=%s", folder);
    if (recorder->command)
        for (char **word = recorder->command; *word; word++)
            add(&facts, "argument=%s", *word);
    else
        add_each(&facts, recorder, "cmdline", "argument", "");
    writer_add(recorder->writer, CHUNK_FACTS, 0, &facts);
}

void facts_write_program(struct recorder *recorder)
{
    struct buffer facts = {0};
    char program[4096] = "";
    SCOPED(close) int dir = living_dir(recorder->dir);
    (void)!readlinkat(dir, "exe", program, sizeof program - 1);
    add(&facts, "program=%s", program);
    add_each(&facts, recorder, "environ", "variable", "=");
    writer_add(recorder->writer, CHUNK_FACTS, 0, &facts);
}

// The translator reads ahead, into paths for features that the program was told it does not have.
void facts_write_features(struct recorder *recorder)
{
    feature_set features = recorder->image->translator->features & recorder->offered;
    if (!(features & ~recorder->noted_features))
        return;
    struct buffer facts = {0};
    add(&facts, "features=0x%" PRIx64, recorder->noted_features |= features);
    writer_add(recorder->writer, CHUNK_FACTS, 0, &facts);
}

void facts_write_end(struct recorder *recorder)
{
    struct buffer facts = {0};
    int status = recorder->wait_status;
    add(&facts, "end=%s", recorder->end ? recorder->end : "the program ended");
    if (!recorder->end && status >= 0 && WIFSIGNALED(status))
        add(&facts, "signal=%d", WTERMSIG(status));
    writer_add(recorder->writer, CHUNK_FACTS, 0, &facts);
}

static const char *call_name(uint64_t number)
{
    static const struct {
        unsigned number;
        const char *name;
    } names[] = {
#define NAMED(name) {SYS_##name, #name}
        NAMED(ptrace),
        NAMED(modify_ldt),
        NAMED(bpf),
        NAMED(keyctl),
        NAMED(remap_file_pages),
        NAMED(process_vm_writev),
        NAMED(process_madvise),
        NAMED(io_uring_setup),
        NAMED(io_setup),
        NAMED(rseq),
        NAMED(userfaultfd),
        NAMED(perf_event_open),
        NAMED(pkey_alloc),
        NAMED(io_uring_enter),
        NAMED(io_submit),
        NAMED(io_getevents),
        NAMED(iopl),
        NAMED(ioperm),
        NAMED(quotactl),
        NAMED(reboot),
        NAMED(init_module),
        NAMED(finit_module),
        NAMED(swapon),
        NAMED(set_thread_area),
        NAMED(prctl),
        NAMED(mmap),
        NAMED(splice),
        NAMED(tee),
        NAMED(ustat),
        NAMED(sysfs),
#undef NAMED
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].number == number)
            return names[i].name;
    return "unknown";
}

char *describe_end(enum end_reason reason, uint64_t detail)
{
    static const char *const plain[] = {
        [END_ASKED] = "it was asked to stop",
        [END_SINGLE_STEP] = "the program single-steps itself with the trap flag",
        [END_PRIVILEGED_EXEC] = "the program runs a set-user-id or otherwise privileged program",
        [END_UNTRACEABLE_EXEC] = "the program runs another, and ptrace is not allowed to follow",
        [END_SECCOMP] = "the program installs a seccomp filter",
        [END_SHARED_ADDRESS_SPACE] = "the program shares its memory with another process (clone)",
        [END_NO_MEMORY] = "the process has no memory or address space left for the recorder",
        [END_TOO_MANY_THREADS] = "the program has too many threads at once",
        [END_VFORK_KILLED] = "a vfork child was killed before it could exec",
        [END_NO_EXIT_WORD] = "the kernel was built without CONFIG_CHECKPOINT_RESTORE",
    };
    switch (reason) {
    case END_SYSCALL:
        return xasprintf("system call %" PRIu64 " (%s) cannot be recorded", detail,
                         call_name(detail));
    case END_IOCTL:
        return xasprintf("ioctl 0x%" PRIx64 " cannot be recorded", detail);
    case END_INSTRUCTION:
        return xasprintf("the instruction at 0x%" PRIx64 " is unknown to the decoder", detail);
    case END_32_BIT:
        return xasprintf("the instruction at 0x%" PRIx64 " is a 32-bit system call (int 0x80) or "
                         "changes the code segment",
                         detail);
    case END_HOME_TAKEN:
        return xasprintf("the program maps over the recorder's memory at 0x%" PRIx64, detail);
    default:
        return xstrdup(reason < COUNT_OF(plain) && plain[reason] ? plain[reason]
                                                                 : "for no reason known");
    }
}
