#include "cli/checks/check.h"

#include <linux/capability.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

void check_report(struct check_result *result, enum check_status status, const char *format, ...)
{
    result->status = status;
    BUFFER_FORMAT_ARGUMENTS(&result->detail, format);
}

void check_remedy(struct check_result *result, const char *format, ...)
{
    BUFFER_FORMAT_ARGUMENTS(&result->remedy, format);
}

void check_result_deinit(struct check_result *result)
{
    buffer_deinit(&result->detail);
    buffer_deinit(&result->remedy);
}

char *check_read_setting(const char *path)
{
    DEFER(buffer_deinit) struct buffer content = {0};
    SCOPED(error_free) struct error *err = file_read(path, &content);
    const char *text = buffer_text(&content);
    return err ? NULL : xasprintf("%.*s", (int)strcspn(text, "\n"), text);
}

bool check_has_capability(unsigned capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 &&
           sets[CAP_TO_INDEX(capability)].effective >> capability % 32 & 1;
}
