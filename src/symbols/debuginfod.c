#include "symbols/debuginfod.h"

#include <dlfcn.h>
#include <errno.h>

// The library pulls in some thirty others, so it is not linked.
struct client {
    void *handle;
    int (*find[2])(void *handle, const unsigned char *id, int size, char **path);
    const char *problem; // once set, no more requests are made
};

static void client_open(struct client *client)
{
    void *library = dlopen("libdebuginfod.so.1", RTLD_NOW | RTLD_LOCAL);
    void *(*begin)(void) = library ? dlsym(library, "debuginfod_begin") : NULL;
    if (begin) {
        client->find[DEBUGINFOD_EXECUTABLE] = dlsym(library, "debuginfod_find_executable");
        client->find[DEBUGINFOD_DEBUG_FILE] = dlsym(library, "debuginfod_find_debuginfo");
    }
    if (begin && client->find[DEBUGINFOD_EXECUTABLE] && client->find[DEBUGINFOD_DEBUG_FILE])
        client->handle = begin();
    if (!client->handle)
        client->problem = "DEBUGINFOD_URLS is set, but libdebuginfod.so.1 cannot be loaded: "
                          "install it (Debian: libdebuginfod1)";
}

int debuginfod_fetch(enum debuginfod_kind kind, struct build_id id, const char **problem)
{
    static struct client client;
    const char *urls = getenv("DEBUGINFOD_URLS");
    if (!urls || !*urls || !id.size)
        return -1;
    if (!client.handle && !client.problem)
        client_open(&client);
    int fd = client.problem ? -1 : client.find[kind](client.handle, id.bytes, (int)id.size, NULL);
    // Waiting for a dead server once for each module would take minutes.
    if (fd == -ECONNREFUSED || fd == -EHOSTUNREACH || fd == -ETIME)
        client.problem = "no debuginfod server answered, so debug files may be missing: "
                         "check DEBUGINFOD_URLS";
    if (client.problem)
        *problem = client.problem;
    return MAX(fd, -1);
}
