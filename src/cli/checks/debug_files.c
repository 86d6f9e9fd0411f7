// Where names and lines for system libraries can come from.
#include <dlfcn.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/checks/check.h"

// Where the C library's separate debug file belongs. Stays empty if it has no build id.
static void find_libc_debug_path(struct buffer *path)
{
    Dl_info library;
    if (!dladdr(stdout, &library)) // the stream itself lives in the C library
        return;
    SCOPED(close) int fd = open(library.dli_fname, O_RDONLY | O_CLOEXEC);
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    const void *id;
    ssize_t size = elf ? dwelf_elf_gnu_build_id(elf, &id) : 0;
    for (ssize_t i = 0; i < size; i++)
        buffer_printf(path, "%s%02x%s", i == 0 ? "/usr/lib/debug/.build-id/" : "",
                      ((const uint8_t *)id)[i],
                      i == 0          ? "/"
                      : i + 1 == size ? ".debug"
                                      : "");
    elf_end(elf);
}

static void run_debug_files(struct check_result *result)
{
    DEFER(buffer_deinit) struct buffer path = {0};
    find_libc_debug_path(&path);
    if (access(buffer_text(&path), R_OK) == 0) {
        check_report(result, CHECK_OK, "the C library's debug file is installed");
        return;
    }
    check_report(result, CHECK_LIMITED,
                 "the C library has no debug file: its inner frames lack names and lines");
    check_remedy(result, "install libc6-dbg (Debian, Ubuntu) or glibc-debuginfo (Fedora, SUSE)");
}

static void run_debuginfod(struct check_result *result)
{
    const char *urls = getenv("DEBUGINFOD_URLS");
    if (!urls || !*urls) {
        check_report(result, CHECK_LIMITED, "off: missing debug files are not downloaded");
        check_remedy(result, "if you want that, set DEBUGINFOD_URLS to your distribution's server");
    } else if (!dlopen("libdebuginfod.so.1", RTLD_LAZY)) {
        check_report(result, CHECK_UNAVAILABLE, "DEBUGINFOD_URLS is set, but %s", dlerror());
        check_remedy(result, "install libdebuginfod1");
    } else { // the addresses may hold passwords, and this report gets pasted
        check_report(result, CHECK_OK,
                     "missing debug files are fetched from DEBUGINFOD_URLS (not contacted now)");
    }
}

static const struct doctor_check files_check = {"debug-files", GROUP_DIAGNOSE, run_debug_files};
REGISTER(doctor_checks, files_check);
static const struct doctor_check server_check = {"debuginfod", GROUP_DIAGNOSE, run_debuginfod};
REGISTER(doctor_checks, server_check);
