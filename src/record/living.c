#include "record/living.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "target/proc.h"

static bool has_lost_memory(int dir, int64_t tid)
{
    SCOPED(close) int program = proc_open_file(dir, tid, "exe", O_PATH);
    return program < 0 && (errno == ENOENT || errno == ESRCH);
}

int64_t living_thread(int dir)
{
    if (!has_lost_memory(dir, 0))
        return 0;
    DEFER(vec_deinit) u64_vec tids = {0};
    proc_list_threads(dir, &tids);
    vec_each (tid, &tids)
        if (!has_lost_memory(dir, (int64_t)*tid))
            return (int64_t)*tid;
    return 0;
}

int living_dir(int dir)
{
    return proc_open_file(dir, living_thread(dir), ".", O_RDONLY | O_DIRECTORY);
}
