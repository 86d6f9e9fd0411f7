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

size_t puppet_read(pid_t puppet, uint64_t address, void *out, size_t size)
{
    ssize_t got = process_vm_readv(puppet, &(struct iovec){out, size}, 1,
                                   &(struct iovec){(void *)address, size}, 1, 0);
    return MAX(got, 0);
}

size_t engine_read(struct engine *engine, uint64_t address, void *out, size_t size)
{
    return puppet_read(engine->puppet, address, out, size);
}

static size_t read_memory(struct guest *guest, uint64_t address, void *out, size_t size)
{
    return engine_read(engine_of(guest), address, out, size);
}

static bool is_free(struct guest *guest, uint64_t start, uint64_t end)
{
    return process_state_is_free(&engine_of(guest)->state, start, end);
}

// No puppet can leave the first one's process group.
static void end_puppets(struct engine *engine)
{
    if (engine->group) {
        kill(-engine->group, SIGKILL);
        while (TEMP_FAILURE_RETRY(waitpid(-engine->group, NULL, 0)) > 0) {
        }
    }
    vec_each (checkpoint, &engine->checkpoints)
        process_state_deinit(&checkpoint->state);
    engine->checkpoints.count = 0;
    engine->puppet = engine->group = 0;
    engine->stopped = false;
    engine->restart = NULL;
    translator_destroy(TAKE(engine->translator));
    home_destroy(TAKE(engine->home));
}

struct error *engine_fail(struct engine *engine, struct error *err)
{
    if (err)
        end_puppets(engine);
    return err;
}

struct error *engine_load_chunk(struct engine *engine, size_t index)
{
    engine->chunk = index;
    engine->applied = 0;
    engine->delivered = false;
    return trace_read_chunk(engine->trace, &engine->trace->records.items[index], &engine->records);
}

void engine_follow_vdso(struct engine *engine)
{
    struct instrumentation *instrumentation = &engine->translator->instrumentation;
    vec_each (function, &engine->state.vdso)
        map_slot(&instrumentation->vdso, function->address)->number = function->number;
    vec_each (mapping, &engine->state.mappings)
        if (string_equal(mapping->path, "[vdso]"))
            instrumentation->vdso_code = (struct span){mapping->start, mapping->end};
}

static void apply(struct engine *engine, const struct record *record)
{
    process_state_apply(&engine->state, record);
    if (engine->listener.record)
        engine->listener.record(record, engine->listener.context);
    if (record->kind == RECORD_VDSO ||
        (record->kind == RECORD_MAP && record->size == 6 && !memcmp(record->data, "[vdso]", 6)))
        engine_follow_vdso(engine);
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

struct error *engine_new_home(struct engine *engine, size_t image, uint64_t address)
{
    end_puppets(engine);
    if (address < LOWEST_HOME || address > INT32_MAX - HOME_SIZE || address % GUEST_PAGE)
        return malformed_records(&engine->trace->records.items[image]);
    int fd = memfd_create(HOME_FILE_NAME, MFD_CLOEXEC);
    if (fd < 0)
        return error_errno("cannot make a memory file");
    TRY(home_create(fd, address, puppet_runtime_start, EMBEDDED_SIZE(puppet_runtime),
                    &engine->home));
    engine->image = image;
    engine->translator = translator_create(engine->home, &engine->guest, true);
    engine->translator->instrumentation.count_steps = engine->options.count_steps;
    engine->shared = (struct replay_control *)engine->home->control->own;
    engine->shared->goal = engine->goal;
    engine->shared->has_fsgsbase = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE;
    engine->shared->wants_output = engine->options.output != NULL;
    engine->shared->has_checkpoints = engine->options.checkpoints;
    engine_install_search(engine);
    return sandbox_start(engine->home, engine->files->read_only_fd, engine->options.checkpoints,
                         &engine->group);
}

// The chunk that is loaded begins an image, whose first record says where the home goes.
static struct error *begin_image(struct engine *engine)
{
    struct record first = {0};
    const uint8_t *data = (const uint8_t *)engine->records.data;
    if (!record_get(data, data + engine->records.size, &first) || first.kind != RECORD_IMAGE)
        return malformed_records(&engine->trace->records.items[engine->chunk]);
    TRY(catch_up(engine, 1));
    TRY(engine_new_home(engine, engine->chunk, engine->state.home));
    if (engine->options.checkpoints)
        return engine_wake(engine, 0, engine->group);
    engine->puppet = engine->group;
    return NULL;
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
    engine_set_search(engine, NULL, NULL);
    *out = TAKE(engine);
    return NULL;
}

void engine_destroy(struct engine *engine)
{
    if (!engine)
        return;
    end_puppets(engine);
    vec_deinit(&engine->checkpoints);
    vec_deinit(&engine->return_sites);
    process_state_deinit(&engine->state);
    buffer_deinit(&engine->records);
    string_map_deinit(&engine->strings);
    free(engine);
}

void engine_deliver(struct engine *engine, const struct buffer *records)
{
    memcpy(engine->home->memory + HOME_LOG, records->data, records->size);
}

static struct error *serve_restart(struct engine *engine)
{
    uint64_t *word = engine->home->control->word;
    DEFER(buffer_deinit) struct buffer rebuilding = {0};
    TRY(engine->restart->next(engine->restart->context, &rebuilding));
    ASSERT(rebuilding.size <= LOG_SIZE);
    const struct buffer *records = rebuilding.size ? &rebuilding : &engine->records;
    engine_deliver(engine, records);
    word[0] = records->size;
    word[1] = rebuilding.size ? 0 : engine->applied;
    if (!rebuilding.size) {
        engine->restart = NULL;
        engine->shared->restoring = false;
        engine->delivered = true;
    }
    return NULL;
}

static struct error *serve_records(struct engine *engine, bool *answer)
{
    const struct trace *trace = engine->trace;
    uint64_t *word = engine->home->control->word;
    if (engine->restart)
        return serve_restart(engine);
    word[0] = word[1] = 0;
    while (engine->delivered || !engine->records.size) {
        if (engine->chunk + 1 == trace->records.count)
            return NULL;
        TRY(engine_load_chunk(engine, engine->chunk + 1));
        if (trace->records.items[engine->chunk].type == CHUNK_IMAGE) {
            *answer = false;
            return begin_image(engine);
        }
    }
    engine_deliver(engine, &engine->records);
    word[0] = engine->records.size;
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

static struct error *serve(struct engine *engine)
{
    uint64_t *word = engine->home->control->word;
    uint32_t request = engine->home->control->request;
    bool answer = true;
    engine->position = engine->shared->position;
    if (engine->shared->previous.sequence || engine->shared->previous.steps)
        engine->previous = engine->shared->previous;
    TRY(pass_output_on(engine));
    if (engine->delivered)
        TRY(catch_up(engine, engine->shared->applied));
    // At the other requests a hit may be unfinished, or translated code must not change.
    if (request == REQUEST_HITS || request == REQUEST_RECORDS || request == REQUEST_STOPPED)
        engine_take_hits(engine);
    switch (request) {
    case REQUEST_RECORDS:
        TRY(serve_records(engine, &answer));
        break;
    case REQUEST_FILE:
        TRY(file_store_load(engine->files, word[0], word[1], word[2], &word[0], &word[1]));
        break;
    case REQUEST_OUTPUT:
    case REQUEST_HITS:
        break;
    case REQUEST_TOUCHED:
        word[0] =
            engine->options.touched && engine->options.touched(engine->options.context, word[0]);
        break;
    case REQUEST_STOPPED:
        engine->reason = (enum stop_reason)MIN(word[0], STOPPED_ON_REQUEST);
        engine->stopped = true;
        return NULL;
    case REQUEST_DIVERGED:
        return divergence_error(engine, word);
    default:
        TRY(translator_serve(engine->translator));
    }
    if (engine->satisfied)
        atomic_store(&engine->shared->stop_wanted, 1);
    if (answer)
        home_answer(engine->home);
    return NULL;
}

struct error *engine_await_request(struct engine *engine, pid_t from)
{
    const struct engine_listener *listener = &engine->listener;
    for (;;) {
        if (listener->wants_stop && listener->wants_stop(listener->context))
            atomic_store(&engine->shared->stop_wanted, 1);
        if (home_wait(engine->home, PUPPET_CHECK_NS))
            return NULL;
        siginfo_t end = {0};
        if (waitid(P_PID, (id_t)from, &end, WEXITED | WNOHANG | WNOWAIT))
            return sandbox_failure(SIGKILL);
        if (end.si_pid)
            return sandbox_failure(end.si_code == CLD_EXITED ? W_EXITCODE(end.si_status, 0)
                                                             : end.si_status);
    }
}

struct error *engine_await_stop(struct engine *engine)
{
    struct error *err = NULL;
    while (!engine->stopped && !err) {
        err = engine_await_request(engine, engine->puppet);
        err = err ? err : serve(engine);
    }
    return engine_fail(engine, err);
}

void engine_order(struct engine *engine, enum order order, unsigned slot)
{
    engine->home->control->word[0] = order;
    engine->home->control->word[1] = slot;
    engine->stopped = false;
    home_answer(engine->home);
}

struct error *engine_start_image(struct engine *engine, size_t chunk)
{
    engine->goal = (struct position){0, 0};
    struct error *err = engine_load_chunk(engine, chunk);
    err = err ? err : begin_image(engine);
    return err ? engine_fail(engine, err) : engine_await_stop(engine);
}

struct error *engine_run(struct engine *engine, struct position goal, enum stop_reason *reason)
{
    if (!engine->stopped)
        TRY(engine_start_image(engine, 0));
    engine->shared->goal = engine->goal = goal;
    engine->satisfied = false;
    atomic_store(&engine->shared->stop_wanted, 0);
    engine_order(engine, ORDER_GO_ON, 0);
    TRY(engine_await_stop(engine));
    *reason = engine->reason;
    return NULL;
}
