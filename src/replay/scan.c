#include "replay/scan.h"

#include <signal.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <time.h>

#include "replay/open_calls.h"
#include "replay/written.h"

enum {
    SHORTEST_PIECE = 200000000, // as history_cost_at() counts
    LONGEST_PIECE = 2000000000,
    PIECES_PER_WORKER = 8,
    MOST_WORKERS = 16,
    MOST_HELD = 64 << 20,
    CANCEL_CHECK_NS = 50000000,
};

struct piece {
    struct position from, to;
    enum {
        PIECE_WAITING,
        PIECE_RUNNING,
        PIECE_DONE
    } state;
    atomic_uint attempt; // grows to call the running one off
    size_t sites_known;  // of the scan's return sites, when it began
    struct buffer hits;
    struct error *error;
};

struct worker {
    struct scan *scan;
    pthread_t thread;
    struct piece *piece;
    unsigned attempt;
    struct buffer hits; // not handed over yet
    struct map sites;   // that it has told the scan of
};

struct scan {
    struct recording *recording;
    struct search search;
    enum scan_order order;
    struct supervisor supervisor;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    VEC(struct piece) pieces;
    size_t head; // the one whose hits are being taken
    bool closing;
    u64_vec sites;           // where the calls seen so far return to
    struct map site_numbers; // site → its index, plus one
    struct worker workers[MOST_WORKERS];
    size_t worker_count;

    // The taker's own.
    struct buffer batch;
    size_t taken;
    struct open_calls calls;
};

static bool is_called_off(const struct worker *worker)
{
    return atomic_load(&worker->piece->attempt) != worker->attempt;
}

// With the lock held.
static void hand_over(struct worker *worker)
{
    struct scan *scan = worker->scan;
    while (!is_called_off(worker) && worker->piece->hits.size > MOST_HELD)
        pthread_cond_wait(&scan->changed, &scan->lock);
    if (!is_called_off(worker))
        buffer_append(&worker->piece->hits, worker->hits.data, worker->hits.size);
    buffer_truncate(&worker->hits, 0);
    pthread_cond_broadcast(&scan->changed);
}

static void hand_over_now(struct worker *worker)
{
    pthread_mutex_lock(&worker->scan->lock);
    hand_over(worker);
    pthread_mutex_unlock(&worker->scan->lock);
}

// Asked after each batch of hits, which is a good moment to pass them on.
static bool worker_cancelled(void *context)
{
    struct worker *worker = context;
    if (worker->hits.size)
        hand_over_now(worker);
    return is_called_off(worker);
}

static void share_site(struct scan *scan, uint64_t site)
{
    pthread_mutex_lock(&scan->lock);
    union map_value *number = map_slot(&scan->site_numbers, site);
    if (!number->number) {
        vec_push(&scan->sites, site);
        number->number = scan->sites.count;
    }
    pthread_mutex_unlock(&scan->lock);
}

static bool keep_hit(const struct hit *hit, void *context)
{
    struct worker *worker = context;
    if (hit->kind == HIT_CALL && !map_slot(&worker->sites, hit->address)->number++)
        share_site(worker->scan, hit->address);
    if (hit->kind == HIT_RETURN && worker->scan->order != SCAN_FORWARDS)
        return true;
    buffer_append(&worker->hits, hit, hit_size(hit));
    return worker->scan->order == SCAN_FORWARDS;
}

// With the lock held. NULL once the scan is closing.
static struct piece *claim(struct scan *scan)
{
    for (; !scan->closing; pthread_cond_wait(&scan->changed, &scan->lock)) {
        size_t end = MIN(scan->pieces.count, scan->head + 2 * scan->worker_count);
        for (size_t i = scan->head; i < end; i++)
            if (scan->pieces.items[i].state == PIECE_WAITING)
                return &scan->pieces.items[i];
    }
    return NULL;
}

static void *work(void *context)
{
    struct worker *worker = context;
    struct scan *scan = worker->scan;
    DEFER(traveller_deinit)
    struct traveller traveller = {.is_rough =
                                      scan->order != SCAN_FORWARDS && !scan->search.stepped_thread,
                                  .cancelled = worker_cancelled,
                                  .context = worker};
    DEFER(vec_deinit) u64_vec sites = {0};
    pthread_mutex_lock(&scan->lock);
    for (struct piece *piece; (worker->piece = piece = claim(scan));) {
        piece->state = PIECE_RUNNING;
        worker->attempt = atomic_load(&piece->attempt);
        while (sites.count < scan->sites.count)
            vec_push(&sites, scan->sites.items[sites.count]);
        piece->sites_known = sites.count;
        pthread_mutex_unlock(&scan->lock);

        struct leg leg = {&scan->search, piece->from, piece->to, &sites, keep_hit, worker};
        SCOPED(error_free)
        struct error *err = traveller.engine ? NULL : traveller_init(&traveller, scan->recording);
        err = err ? err : traveller_search(&traveller, &leg);

        pthread_mutex_lock(&scan->lock);
        hand_over(worker);
        if (!is_called_off(worker)) {
            piece->error = TAKE(err);
            piece->state = PIECE_DONE;
        }
    }
    pthread_mutex_unlock(&scan->lock);
    return NULL;
}

// A piece can end where the next stretch starts from nothing: at a keyframe or an image.
struct cut {
    uint64_t sequence;
    const struct keyframe *keyframe; // or NULL
};

static int compare_cuts(const void *a, const void *b)
{
    return COMPARE(((const struct cut *)a)->sequence, ((const struct cut *)b)->sequence);
}

static void add_stretch(struct scan *scan, struct position from, struct position to, uint64_t size)
{
    const struct trace_history *history = &scan->recording->history;
    struct piece *last = scan->pieces.count ? vec_last(&scan->pieces) : NULL;
    if (last && !position_compare(last->to, from) &&
        history_cost_at(history, from.sequence) <
            history_cost_at(history, last->from.sequence) + size)
        last->to = to;
    else
        vec_push(&scan->pieces, (struct piece){.from = from, .to = to});
}

static void cut_pieces(struct scan *scan, struct position from, struct position to, size_t workers)
{
    const struct trace_history *history = &scan->recording->history;
    const struct trace_index *index = &scan->recording->index;
    DEFER(vec_deinit) VEC(struct cut) cuts = {0};
    vec_each (keyframe, &index->keyframes)
        vec_push(&cuts, (struct cut){keyframe->sequence, keyframe});
    vec_each (image, &history->images)
        vec_push(&cuts, (struct cut){image->first, NULL});
    vec_push(&cuts, (struct cut){POSITION_END.sequence, NULL});
    vec_sort(&cuts, compare_cuts);
    uint64_t all = history_cost_at(history, to.sequence) - history_cost_at(history, from.sequence);
    uint64_t size = MIN(MAX(all / workers / PIECES_PER_WORKER, SHORTEST_PIECE), LONGEST_PIECE);
    vec_each (cut, &cuts) {
        struct position end = {cut->sequence, 0};
        end = position_compare(end, to) < 0 ? end : to;
        if (position_compare(end, from) <= 0)
            continue;
        if (!cut->keyframe ||
            written_may_hit(index, cut->keyframe - index->keyframes.items, &scan->search))
            add_stretch(scan, from, end, size);
        from = end;
    }
    if (!scan->pieces.count)
        return;
    struct piece *first = scan->pieces.items, *last = vec_last(&scan->pieces);
    for (; scan->order == SCAN_LAST_PIECE_FIRST && first < last; first++, last--) {
        struct piece moved = *first;
        *first = *last;
        *last = moved;
    }
}

struct scan *scan_create(struct recording *recording, const struct search *search,
                         struct position from, struct position to, enum scan_order order,
                         const struct supervisor *supervisor)
{
    struct scan *scan = xcalloc(1, sizeof *scan);
    scan->recording = recording;
    recording->open_scans++;
    scan->search = *search;
    scan->order = order;
    scan->supervisor = *supervisor;
    pthread_mutex_init(&scan->lock, NULL);
    pthread_cond_init(&scan->changed, NULL);
    size_t workers = MIN((size_t)MAX(get_nprocs(), 1), MOST_WORKERS);
    if (position_compare(from, to) < 0)
        cut_pieces(scan, from, to, workers);

    sigset_t all, mask; // signals are for the thread that waits for hits
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    pthread_mutex_lock(&scan->lock);
    while (scan->worker_count < MIN(workers, scan->pieces.count)) {
        struct worker *worker = &scan->workers[scan->worker_count];
        worker->scan = scan;
        if (pthread_create(&worker->thread, NULL, work, worker))
            break;
        scan->worker_count++;
    }
    pthread_mutex_unlock(&scan->lock);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return scan;
}

// With the lock held.
static void call_off_from(struct scan *scan, size_t first)
{
    for (size_t i = first; i < scan->pieces.count; i++) {
        struct piece *piece = &scan->pieces.items[i];
        atomic_fetch_add(&piece->attempt, 1);
        piece->state = PIECE_WAITING;
        buffer_deinit(&piece->hits);
        error_free(TAKE(piece->error));
    }
    pthread_cond_broadcast(&scan->changed);
}

static void show_progress(const struct scan *scan, size_t done)
{
    if (scan->supervisor.progress && scan->pieces.count > 1)
        scan->supervisor.progress("searching", (double)done / (double)scan->pieces.count);
}

void scan_destroy(struct scan *scan)
{
    if (!scan)
        return;
    pthread_mutex_lock(&scan->lock);
    scan->closing = true;
    call_off_from(scan, 0);
    pthread_mutex_unlock(&scan->lock);
    for (struct worker *worker = scan->workers; worker < scan->workers + scan->worker_count;
         worker++) {
        pthread_join(worker->thread, NULL);
        buffer_deinit(&worker->hits);
        map_deinit(&worker->sites);
    }
    scan->recording->open_scans--;
    show_progress(scan, scan->pieces.count);
    vec_deinit(&scan->pieces);
    vec_deinit(&scan->sites);
    map_deinit(&scan->site_numbers);
    buffer_deinit(&scan->batch);
    open_calls_deinit(&scan->calls);
    free(scan);
}

// With the lock held. A piece that began before it was known where an open call returns to may
// have missed that return, so it begins again, and the later ones make way for it.
static void next_piece(struct scan *scan)
{
    pthread_cond_broadcast(&scan->changed);
    if (++scan->head == scan->pieces.count)
        return;
    const struct piece *piece = &scan->pieces.items[scan->head];
    map_each (open, &scan->calls.by_place) {
        uint64_t site = ((const struct open_call *)open->value.pointer)->return_address;
        if (piece->state != PIECE_WAITING &&
            map_find(&scan->site_numbers, site)->number > piece->sites_known)
            call_off_from(scan, scan->head);
    }
}

static void wait_a_moment(struct scan *scan)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += (until.tv_nsec + CANCEL_CHECK_NS) / 1000000000;
    until.tv_nsec = (until.tv_nsec + CANCEL_CHECK_NS) % 1000000000;
    pthread_cond_clockwait(&scan->changed, &scan->lock, CLOCK_MONOTONIC, &until);
}

// With the lock held. Leaves the batch empty at the end.
static struct error *take_batch(struct scan *scan)
{
    buffer_deinit(&scan->batch);
    scan->taken = 0;
    while (scan->head < scan->pieces.count) {
        struct piece *piece = &scan->pieces.items[scan->head];
        if (!scan->worker_count)
            return error_remedy(error_new("cannot start a thread"),
                                "raise the limit on processes (ulimit -u)");
        if (supervisor_cancels(&scan->supervisor))
            return cancelled_error();
        if (piece->hits.size) {
            scan->batch = piece->hits;
            piece->hits = (struct buffer){0};
            pthread_cond_broadcast(&scan->changed);
            break;
        }
        if (piece->state != PIECE_DONE) {
            show_progress(scan, scan->head);
            wait_a_moment(scan);
        } else {
            TRY(TAKE(piece->error));
            next_piece(scan);
        }
    }
    return NULL;
}

struct error *scan_next(struct scan *scan, const struct hit **out)
{
    for (*out = NULL; !*out;) {
        if (scan->taken == scan->batch.size) {
            pthread_mutex_lock(&scan->lock);
            struct error *err = take_batch(scan);
            pthread_mutex_unlock(&scan->lock);
            if (err || !scan->batch.size)
                return err;
        }
        struct hit *hit = (struct hit *)(scan->batch.data + scan->taken);
        bool again = false;
        if (hit->kind == HIT_CALL)
            open_calls_enter(&scan->calls, hit);
        if (hit->kind != HIT_RETURN || open_calls_leave(&scan->calls, hit, &again))
            *out = hit;
        scan->taken += again ? 0 : hit_size(hit);
    }
    return NULL;
}

struct position scan_piece_end(const struct scan *scan)
{
    return scan->pieces.items[scan->head].to;
}
