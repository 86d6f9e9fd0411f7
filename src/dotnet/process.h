// What /proc tells about live .NET processes. Nothing here connects to one or disturbs it.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/vec.h"

struct dotnet_process {
    int64_t pid;
    int64_t inner_pid; // in its own PID namespace; 0 if that is ours
    uint64_t uid;
    const char *name, *command;
    const char *runtime;   // "8.0.15"; NULL if the runtime's path does not say
    const char *container; // the id in its cgroup's name, or NULL
    const char *socket;    // the diagnostics socket as the process names it; NULL if there is none
    uint64_t working_set;
};

struct dotnet_processes {
    VEC(struct dotnet_process) list; // by id
    size_t hidden;                   // processes of any kind that we may not look into
    struct arena arena;
};

struct error *dotnet_processes_list(struct dotnet_processes *out);
void dotnet_processes_deinit(struct dotnet_processes *processes);

// In what follows, `dir` is a process's folder in /proc.

// Opens the folder, with an error for a process that is not there.
struct error *dotnet_process_open(int64_t pid, int *dir);
// The program's name: "Shop" for `dotnet /srv/Shop.dll`.
const char *dotnet_process_name(int dir, struct arena *arena);
// Whether the process has a runtime loaded or a diagnostics socket.
bool dotnet_process_is_managed(int dir);
// An O_PATH descriptor of the diagnostics socket, or -1. `path` gets the name that it should have.
int dotnet_process_socket(int dir, struct buffer *path);

// The number after `key` at the start of a line of a file such as status, in bytes if it is in kB.
bool dotnet_process_number(const char *text, const char *key, uint64_t *out);
// How many more bytes the process can touch before its cgroup or the machine runs out.
// `limit` gets a phrase for whichever is tighter.
uint64_t dotnet_process_headroom(int dir, const char **limit);
