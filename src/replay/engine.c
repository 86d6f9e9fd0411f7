#include "replay/engine.h"

#include <asm/hwcap2.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/embedded.h"
#include "base/strings.h"
#include "replay/divergence.h"
#include "replay/sandbox.h"

EMBEDDED(puppet_runtime);

enum {
    PUPPET_CHECK_NS = 50000000,
    LOWEST_HOME = 1 << 20,
};

static struct engine *engine_of(struct guest *guest)
{
    return CONTAINER_OF(guest, struct engine, guest);
}

static bool mapping_at(struct guest *guest, uint64_t address, struct guest_mapping *out)
{
    const struct traced_mapping *mapping = process_state_mapping(&engine_of(guest)->state, address);
    if (mapping)
        *out = (struct guest_mapping){mapping->start, mapping->end, mapping->flags};
    return mapping != NULL;
}

size_t engine_read(struct engine *engine, uint64_t address, void *out, size_t size)
{
    ssize_t got = process_vm_readv(engine->puppet, &(struct iovec){out, size}, 1,
                                   &(struct iovec){(void *)address, size}, 1, 0);
    return MAX(got, 0);
}

static size_t read_memory(struct guest *guest, uint64_t address, void *out, size_t size)
{
    return engine_read(engine_of(guest), address, out, size);
}

static bool is_free(struct guest *guest, uint64_t start, uint64_t end)
{
    return process_state_is_free(&engine_of(guest)->state, start, end);
}

static void end_puppet(struct engine *engine)
{
    if (engine->puppet) {
        kill(engine->puppet, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(engine->puppet, NULL, 0));
    }
    engine->puppet = 0;
    translator_destroy(TAKE(engine->translator));
    home_destroy(TAKE(engine->home));
}

static struct error *load_chunk(struct engine *engine, size_t index)
{
    engine->chunk = index;
    engine->applied = 0;
    engine->delivered = false;
    return trace_read_chunk(engine->trace, &engine->trace->records.items[index], &engine->records);
}

static void apply(struct engine *engine, const struct record *record)
{
    process_state_apply(&engine->state, record);
    if (!engine->translator)
        return;
    struct instrumentation *instrumentation = &engine->translator->instrumentation;
    if (record->kind == RECORD_VDSO)
        map_slot(&instrumentation->vdso, record->field[0])->number = record->field[1];
    if (record->kind == RECORD_MAP && record->size == 6 && !memcmp(record->data, "[vdso]", 6))
        instrumentation->vdso_code =
            (struct span){record->field[0], record->field[0] + record->field[1]};
}

// Brings `state` up to the records that the puppet has applied.
static struct error *catch_up(struct engine *engine, size_t offset)
{
    const uint8_t *data = (const uint8_t *)engine->records.data;
    offset = MIN(offset, engine->records.size);
    for (struct record record; engine->applied < offset;) {
        const uint8_t *next =
            record_get(data + engine->applied, data + engine->records.size, &record);
        if (!next)
            return malformed_records(&engine->trace->records.items[engine->chunk]);
        engine->applied = next - data;
        apply(engine, &record);
    }
    return NULL;
}

// The chunk that is loaded begins an image, whose first record says where the home goes.
static struct error *start_puppet(struct engine *engine, struct position goal)
{
    end_puppet(engine);
    engine->state.home = 0;
    TRY(catch_up(engine, 1));
    uint64_t address = engine->state.home;
    if (address < LOWEST_HOME || address > INT32_MAX - HOME_SIZE || address % GUEST_PAGE)
        return malformed_records(&engine->trace->records.items[engine->chunk]);
    int fd = memfd_create(HOME_FILE_NAME, MFD_CLOEXEC);
    if (fd < 0)
        return error_errno("cannot make a memory file");
    TRY(home_create(fd, address, puppet_runtime_start, EMBEDDED_SIZE(puppet_runtime),
                    &engine->home));
    engine->translator = translator_create(engine->home, &engine->guest, true);
    engine->translator->instrumentation.count_steps = engine->options.count_steps;
    engine->shared = (struct replay_control *)engine->home->control->own;
    engine->shared->goal = goal;
    engine->shared->has_fsgsbase = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE;
    engine->shared->wants_output = engine->options.output != NULL;
    return sandbox_start(engine->home, engine->files->read_only_fd, &engine->puppet);
}

static struct error *check_features(const struct trace *trace)
{
    feature_set missing = trace_fact_number(trace, "features", 0) & ~features_of_processor(0);
    if (!missing)
        return NULL;
    DEFER(buffer_deinit) struct buffer names = {0};
    features_describe(missing, &names);
    return error_remedy(error_new("the trace needs processor features that this machine lacks: %s",
                                  buffer_text(&names)),
                        "replay on a machine that has them, or record with --cpu x86-64-v2 or "
                        "--cpu x86-64-v3");
}

struct error *engine_create(const struct trace *trace, struct file_store *files,
                            const struct engine_options *options, struct engine **out)
{
    TRY(check_features(trace));
    SCOPED(engine_destroy) struct engine *engine = xcalloc(1, sizeof *engine);
    engine->trace = engine->state.trace = trace;
    engine->state.strings = &engine->strings;
    engine->files = files;
    engine->options = *options;
    engine->guest = (struct guest){mapping_at, read_memory, is_free};
    TRY(load_chunk(engine, 0));
    *out = TAKE(engine);
    return NULL;
}

void engine_destroy(struct engine *engine)
{
    if (!engine)
        return;
    end_puppet(engine);
    process_state_deinit(&engine->state);
    buffer_deinit(&engine->records);
    string_map_deinit(&engine->strings);
    free(engine);
}

static struct error *serve_records(struct engine *engine, struct position goal, bool *answer)
{
    const struct trace *trace = engine->trace;
    uint64_t *word = engine->home->control->word;
    while (engine->delivered || !engine->records.size) {
        if (engine->chunk + 1 == trace->records.count) {
            word[0] = 0;
            return NULL;
        }
        TRY(load_chunk(engine, engine->chunk + 1));
        if (trace->records.items[engine->chunk].type == CHUNK_IMAGE) {
            *answer = false;
            return start_puppet(engine, goal);
        }
    }
    memcpy(engine->home->memory + HOME_LOG, engine->records.data, word[0] = engine->records.size);
    engine->delivered = true;
    return NULL;
}

static struct error *pass_output_on(struct engine *engine)
{
    struct replay_control *shared = engine->shared;
    size_t size = shared->output_size;
    shared->output_size = 0;
    if (!size || !engine->options.output)
        return NULL;
    return engine->options.output(shared->output_stream == 2 ? 2 : 1, shared->output,
                                  MIN(size, sizeof shared->output));
}

static struct error *serve(struct engine *engine, struct position goal, enum stop_reason *reason)
{
    uint64_t *word = engine->home->control->word;
    bool answer = true;
    engine->position = engine->shared->position;
    TRY(pass_output_on(engine));
    if (engine->delivered)
        TRY(catch_up(engine, engine->shared->applied));
    switch (engine->home->control->request) {
    case REQUEST_RECORDS:
        TRY(serve_records(engine, goal, &answer));
        break;
    case REQUEST_FILE:
        TRY(file_store_load(engine->files, word[0], word[1], word[2], &word[0], &word[1]));
        break;
    case REQUEST_OUTPUT:
        break;
    case REQUEST_STOPPED:
        *reason = (enum stop_reason)MIN(word[0], STOPPED_ON_REQUEST);
        engine->stopped = true;
        return NULL;
    case REQUEST_DIVERGED:
        return divergence_error(engine, word);
    default:
        TRY(translator_serve(engine->translator));
    }
    if (answer)
        home_answer(engine->home);
    return NULL;
}

struct error *engine_run(struct engine *engine, struct position goal, enum stop_reason *reason)
{
    if (!engine->puppet)
        TRY(start_puppet(engine, goal));
    engine->shared->goal = goal;
    if (engine->stopped)
        home_answer(engine->home);
    for (engine->stopped = false; !engine->stopped;) {
        int status;
        if (home_wait(engine->home, PUPPET_CHECK_NS)) {
            TRY(serve(engine, goal, reason));
        } else if (waitpid(engine->puppet, &status, WNOHANG) > 0) {
            engine->puppet = 0;
            return sandbox_failure(status);
        }
    }
    return NULL;
}
