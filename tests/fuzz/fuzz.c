#include "fuzz/fuzz.h"

#include <cjson/cJSON.h>
#include <signal.h>
#include <sys/time.h>

#include "base/strings.h"

enum {
    HANG_SECONDS = 10 // of processor time, so that a busy machine makes no difference
};

const struct fuzz_target *fuzz_find(const char *name)
{
    registry_each (target, fuzz_targets)
        if (string_equal(target->name, name))
            return target;
    fprintf(stderr, "fuzz: name a target of tests/fuzz/targets\n");
    exit(2);
}

static void on_hang(int signal)
{
    ASSERT(!"the input takes too long");
}

void fuzz_run(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_hang}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = HANG_SECONDS}, NULL);
    target->run(data, size);
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    fuzz_withdraw_offers();
}

bool fuzz_ok(struct error *err)
{
    if (!err)
        return true;
    ASSERT(*err->message);
    text_print(fuzz_text(), "error: %s\n", err->message);
    error_free(err);
    return false;
}

char *fuzz_string(const uint8_t *data, size_t size)
{
    return strndup(size ? (const char *)data : "", size);
}

struct cursor fuzz_part(struct cursor *input)
{
    static const char separator[] = "\n%%\n";
    size_t left = cursor_left(input);
    const uint8_t *start = input->data + input->pos;
    const uint8_t *end = left ? memmem(start, left, separator, strlen(separator)) : NULL;
    struct cursor part = cursor_take(input, end ? (size_t)(end - start) : left);
    cursor_bytes(input, strlen(separator));
    return part;
}

void fuzz_read(const char *path, struct buffer *out)
{
    FILE *file = fopen(path, "r");
    ASSERT(file);
    char block[4096];
    for (size_t size; (size = fread(block, 1, sizeof block, file));)
        buffer_append(out, block, size);
    fclose(file);
}

static ssize_t check_text(void *shown, const char *data, size_t size)
{
    ASSERT(!memchr(data, '\033', size) && !memchr(data, '\r', size) && !memchr(data, 0, size));
    return (ssize_t)(shown ? fwrite(data, 1, size, shown) : size);
}

struct text *fuzz_text(void)
{
    static struct text text;
    if (!text.stream) {
        text.stream = fopencookie(getenv("HINDCAST_FUZZ_SHOW") ? stderr : NULL, "w",
                                  (cookie_io_functions_t){.write = check_text});
        setvbuf(text.stream, NULL, _IONBF, 0);
    }
    return &text;
}

static char *document;
static size_t document_size;

struct json fuzz_json_begin(void)
{
    return json_begin_document(open_memstream(&document, &document_size));
}

void fuzz_json_end(struct json *json)
{
    json_end_document(json);
    fclose(json->stream);
    cJSON *parsed = cJSON_ParseWithOpts(document, NULL, true);
    ASSERT(parsed);
    cJSON_Delete(parsed);
    free(TAKE(document));
}
