#include "report/processes.h"

#include <inttypes.h>
#include <pwd.h>
#include <string.h>

#include "report/json.h"

static struct quantity user_of(const struct dotnet_process *process)
{
    struct quantity user;
    const struct passwd *entry = getpwuid((uid_t)process->uid);
    if (entry)
        snprintf(user.string, sizeof user.string, "%s", entry->pw_name);
    else
        snprintf(user.string, sizeof user.string, "%" PRIu64, process->uid);
    return user;
}

static struct quantity container_of(const struct dotnet_process *process)
{
    struct quantity place = {"-"};
    if (process->inner_pid)
        snprintf(place.string, sizeof place.string, "%s%spid %" PRId64,
                 process->container ? process->container : "", process->container ? " " : "",
                 process->inner_pid);
    else if (process->container)
        snprintf(place.string, sizeof place.string, "%s", process->container);
    return place;
}

void processes_write_text(struct text *text, const struct dotnet_processes *processes)
{
    if (!processes->list.count) {
        text_print(text, "No .NET processes found.\n");
        return;
    }
    int width = (int)strlen("CONTAINER");
    vec_each (process, &processes->list)
        width = MAX(width, (int)strlen(container_of(process).string));
    text_styled(text, TEXT_STRONG, "%7s  %-10s %-8s %9s  %-6s  %-*s  %s\n", "PID", "USER", ".NET",
                "MEMORY", "SOCKET", width, "CONTAINER", "COMMAND");
    vec_each (process, &processes->list) {
        text_print(text, "%7" PRId64 "  %-10s %-8.32s %9s  %-6s  %-*s  ", process->pid,
                   user_of(process).string, process->runtime ? process->runtime : "?",
                   text_bytes(process->working_set).string, process->socket ? "yes" : "no", width,
                   container_of(process).string);
        text_print(text, "%s\n", process->command ? process->command : "?");
    }
}

void processes_write_json(FILE *stream, const struct dotnet_processes *processes)
{
    struct json json = json_begin_document(stream);
    json_begin_array(&json, "processes");
    vec_each (process, &processes->list) {
        json_begin_object(&json, NULL);
        json_int(&json, "pid", process->pid);
        if (process->inner_pid)
            json_int(&json, "inner_pid", process->inner_pid);
        else
            json_null(&json, "inner_pid");
        json_string(&json, "container", process->container);
        json_uint(&json, "uid", process->uid);
        json_string(&json, "name", process->name);
        json_string(&json, "command", process->command);
        json_string(&json, "runtime", process->runtime);
        json_string(&json, "socket", process->socket);
        json_uint(&json, "working_set_bytes", process->working_set);
        json_end_object(&json);
    }
    json_end_array(&json);
    json_uint(&json, "hidden", processes->hidden);
    json_end_document(&json);
}
