#include "symbols/http.h"

#include <dlfcn.h>
#include <unistd.h>

#include <curl/curl.h>

#include "base/file.h"

enum {
    PATIENCE_SECONDS = 20,
    MOST_REDIRECTS = 5,
};

#define LARGEST_DOWNLOAD ((uint64_t)16 << 30)

// The library pulls in some thirty others, so it is not linked.
struct client {
    CURL *handle;
    __typeof__(curl_easy_setopt) *set;
    __typeof__(curl_easy_perform) *perform;
    __typeof__(curl_easy_getinfo) *info;
    __typeof__(curl_easy_strerror) *describe;
    CURLcode fatal;
};

struct sink {
    int fd;
    uint64_t size;
};

static size_t receive(const char *data, size_t size, size_t count, void *context)
{
    struct sink *sink = context;
    sink->size += size * count;
    return sink->size <= LARGEST_DOWNLOAD && fd_write_all(sink->fd, data, size * count) ? count : 0;
}

static bool client_open(struct client *client)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    if (!library && !(library = dlopen("libcurl-gnutls.so.4", RTLD_NOW | RTLD_LOCAL)))
        return false;
    CURL *(*create)(void) = dlsym(library, "curl_easy_init");
    client->set = dlsym(library, "curl_easy_setopt");
    client->perform = dlsym(library, "curl_easy_perform");
    client->info = dlsym(library, "curl_easy_getinfo");
    client->describe = dlsym(library, "curl_easy_strerror");
    if (!create || !client->set || !client->perform || !client->info || !client->describe ||
        !(client->handle = create()))
        return false;
    CURL *handle = client->handle;
    client->set(handle, CURLOPT_FOLLOWLOCATION, 1L);
    client->set(handle, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    client->set(handle, CURLOPT_PROTOCOLS_STR, "http,https");
    client->set(handle, CURLOPT_ACCEPT_ENCODING, "");
    client->set(handle, CURLOPT_USERAGENT, "hindcast/" HINDCAST_VERSION);
    client->set(handle, CURLOPT_CONNECTTIMEOUT, (long)PATIENCE_SECONDS);
    client->set(handle, CURLOPT_LOW_SPEED_TIME, (long)PATIENCE_SECONDS);
    client->set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    client->set(handle, CURLOPT_NOSIGNAL, 1L);
    client->set(handle, CURLOPT_WRITEFUNCTION, receive);
    return true;
}

struct error *http_get(const char *url, int *fd)
{
    static struct client client;
    *fd = -1;
    if (!client.handle && !client_open(&client))
        return error_remedy(error_new("libcurl cannot be loaded"), "install it (Debian: libcurl4)");
    SCOPED(close) int file = -1;
    TRY(scratch_file_create(&file));
    struct sink sink = {.fd = file};
    client.set(client.handle, CURLOPT_URL, url);
    client.set(client.handle, CURLOPT_WRITEDATA, &sink);
    CURLcode result = client.fatal ? client.fatal : client.perform(client.handle);
    // Waiting for a dead server once for each file would take minutes.
    if (result == CURLE_OPERATION_TIMEDOUT || result == CURLE_COULDNT_CONNECT ||
        result == CURLE_COULDNT_RESOLVE_HOST)
        client.fatal = result;
    if (result != CURLE_OK)
        return error_remedy(error_new("%s", client.describe(result)), "check --symbol-server");
    long status = 0;
    client.info(client.handle, CURLINFO_RESPONSE_CODE, &status);
    if (status == 404)
        return NULL;
    if (status != 200)
        return error_remedy(error_new("it answered with status %ld", status),
                            "check --symbol-server");
    *fd = file;
    file = -1;
    return NULL;
}
