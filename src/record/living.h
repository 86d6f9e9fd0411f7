// /proc shows a process's memory and files through its main thread, and shows none once that has
// exited. Another thread's folder then has them.
#pragma once

#include <stdint.h>

#include "target/proc.h"

int64_t living_thread(int dir); // for proc_open_file and proc_read; 0 while the main thread will do
int living_dir(int dir);        // that thread's folder, which the caller closes

static inline int living_open_memory(int dir, int flags)
{
    return proc_open_file(dir, living_thread(dir), "mem", flags);
}
