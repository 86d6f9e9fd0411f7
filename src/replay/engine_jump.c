// Puts an engine at another position without running there: from a checkpoint or a keyframe.
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "replay/engine.h"
#include "replay/sandbox.h"

// The id comes from the sandbox, so it counts only if it is a child of ours in the puppets' group.
static struct error *await_copy(struct engine *engine, pid_t source, pid_t *out)
{
    TRY(engine_await_request(engine, source));
    const struct control *control = engine->home->control;
    int64_t pid = (int64_t)control->word[0];
    siginfo_t info;
    if (control->request == REQUEST_COPIED && pid < 0) {
        errno = (int)-pid;
        return error_remedy(error_errno("cannot copy the replay's process"),
                            "free some memory, or raise the limit on processes (ulimit -u)");
    }
    if (control->request != REQUEST_COPIED || pid <= 0 || pid > INT32_MAX ||
        getpgid((pid_t)pid) != engine->group ||
        waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT))
        return sandbox_failure(SIGSYS);
    *out = (pid_t)pid;
    home_answer(engine->home);
    return NULL;
}

// The group's leader is reaped last, so that its id cannot come to mean other processes.
static void end_process(const struct engine *engine, pid_t pid)
{
    if (!pid || pid == engine->group)
        return;
    kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

struct error *engine_wake(struct engine *engine, unsigned slot, pid_t sleeper)
{
    end_process(engine, engine->puppet);
    engine->puppet = 0;
    engine->stopped = false;
    atomic_store(&engine->home->control->pending, 0);
    atomic_fetch_add(&engine->shared->wakes[slot], 1);
    futex_wake_all(&engine->shared->wakes[slot]);
    return await_copy(engine, sleeper, &engine->puppet);
}

static unsigned free_slot(const struct engine *engine)
{
    uint64_t used = 1;
    vec_each (checkpoint, &engine->checkpoints)
        used |= (uint64_t)1 << checkpoint->slot;
    ASSERT(~used);
    return __builtin_ctzll(~used);
}

static int compare_checkpoints(const void *a, const void *b)
{
    return position_compare(*(const struct position *)a, *(const struct position *)b);
}

struct error *engine_checkpoint(struct engine *engine)
{
    ASSERT(engine->stopped && engine->options.checkpoints);
    struct checkpoint checkpoint = {.position = engine->position,
                                    .slot = free_slot(engine),
                                    .chunk = engine->chunk,
                                    .applied = engine->applied};
    atomic_store(&engine->shared->wakes[checkpoint.slot], 0);
    engine_order(engine, ORDER_CHECKPOINT, checkpoint.slot);
    struct error *err = await_copy(engine, engine->puppet, &checkpoint.pid);
    if (err)
        return engine_fail(engine, err);
    process_state_copy(&checkpoint.state, &engine->state);
    vec_push(&engine->checkpoints, checkpoint);
    vec_sort(&engine->checkpoints, compare_checkpoints);
    return engine_await_stop(engine);
}

void engine_drop_checkpoint(struct engine *engine, size_t index)
{
    struct checkpoint *checkpoint = &engine->checkpoints.items[index];
    end_process(engine, checkpoint->pid);
    process_state_deinit(&checkpoint->state);
    memmove(checkpoint, checkpoint + 1, (--engine->checkpoints.count - index) * sizeof *checkpoint);
}

// The zones were placed where the address space was free at another time.
static void take_state(struct engine *engine, const struct process_state *state)
{
    struct translator *translator = engine->translator;
    process_state_copy(&engine->state, state);
    engine_follow_vdso(engine);
    for (size_t i = 0; i < ZONE_COUNT; i++) {
        uint64_t zone = translator->cache.zones[i].address;
        if (zone && !process_state_is_free(state, zone, zone + ZONE_SIZE))
            translator_invalidate(translator, zone, zone + ZONE_SIZE);
    }
}

struct error *engine_restore(struct engine *engine, size_t index)
{
    const struct checkpoint *checkpoint = &engine->checkpoints.items[index];
    take_state(engine, &checkpoint->state);
    struct error *err = NULL;
    if (engine->chunk != checkpoint->chunk || !engine->delivered) {
        err = engine_load_chunk(engine, checkpoint->chunk);
        if (!err)
            engine_deliver(engine, &engine->records);
    }
    engine->delivered = true;
    engine->applied = engine->shared->applied = checkpoint->applied;
    err = err ? err : engine_wake(engine, checkpoint->slot, checkpoint->pid);
    return err ? engine_fail(engine, err) : engine_await_stop(engine);
}

struct error *engine_start_keyframe(struct engine *engine, const struct restart *restart)
{
    struct error *err = NULL;
    if (!engine->home || engine->image != restart->image)
        err = engine_new_home(engine, restart->image, restart->state->home);
    err = err ? err : engine_load_chunk(engine, restart->chunk);
    if (err)
        return engine_fail(engine, err);
    take_state(engine, restart->state);
    engine->applied = MIN(restart->offset, engine->records.size);
    engine->restart = restart;
    engine->shared->restoring = true;
    engine->shared->ticks_to_keyframe = restart->sequence - restart->state->clock;
    engine->shared->goal = (struct position){0, 0};
    err = engine_wake(engine, 0, engine->group);
    return err ? engine_fail(engine, err) : engine_await_stop(engine);
}
