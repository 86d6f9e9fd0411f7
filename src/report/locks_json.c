#include "report/locks.h"

static void write_histogram(struct json *json, const char *key, const struct lock_times *times)
{
    json_begin_array(json, key);
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        if (times->histogram[i] <= 0)
            continue;
        json_begin_object(json, NULL);
        json_uint(json, "from_ns", i ? 1ull << i : 0);
        json_int(json, "count", times->histogram[i]);
        json_end_object(json);
    }
    json_end_array(json);
}

static const char *access_name(enum lock_role role)
{
    if (role == ROLE_WAITS)
        return NULL;
    return role == ROLE_WAITS_TO_READ ? "read" : "write";
}

static void write_parties(struct json *json, const char *key, const party_vec *parties)
{
    json_begin_array(json, key);
    vec_each (party, parties) {
        json_begin_object(json, NULL);
        json_uint(json, "ns", party->times.ns);
        json_uint(json, "count", party->times.count);
        json_uint(json, "max_ns", party->times.max_ns);
        if (role_waits(party->role))
            json_string(json, "access", access_name(party->role));
        else
            json_bool(json, "inferred", party->role == ROLE_ACQUIRED);
        json_frames(json, "frames", party->stack.frames, party->stack.count);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_lock(struct json *json, const struct contended_lock *lock)
{
    json_begin_object(json, NULL);
    json_string(json, "name", lock->name);
    json_address(json, "address", lock->address);
    json_string(json, "space", lock_is_user(lock->kind) ? "user" : "kernel");
    json_string(json, "kind", lock_kind_name(lock->kind));
    if (lock->pid)
        json_uint(json, "pid", lock->pid);
    else
        json_null(json, "pid");
    json_string(json, "process", lock->process);
    json_uint(json, "contentions", lock->waits.count);
    json_uint(json, "wait_ns", lock->waits.ns);
    json_uint(json, "max_wait_ns", lock->waits.max_ns);
    json_uint(json, "spin_ns", lock->waits.spin_ns);
    json_uint(json, "block_ns", lock->waits.ns - MIN(lock->waits.spin_ns, lock->waits.ns));
    json_uint(json, "still_waiting", lock->waits.unfinished);
    write_histogram(json, "histogram", &lock->waits);
    json_uint(json, "holds", lock->holds.count);
    json_uint(json, "hold_ns", lock->holds.ns);
    json_uint(json, "max_hold_ns", lock->holds.max_ns);
    write_histogram(json, "hold_histogram", &lock->holds);
    write_parties(json, "waiters", &lock->waiters);
    write_parties(json, "holders", &lock->holders);
    json_end_object(json);
}

void locks_json(struct json *json, const struct contention *contention)
{
    json_uint(json, "duration_ns", contention->duration_ns);
    json_uint(json, "wait_ns", contention->wait_ns);
    json_uint(json, "lock_count", contention->lock_count);
    json_uint(json, "lost", contention->lost_events);
    json_uint(json, "lost_stacks", contention->lost_stacks);
    json_begin_array(json, "locks");
    vec_each (lock, &contention->locks)
        write_lock(json, lock);
    json_end_array(json);
    json_strings(json, "notes", &contention->notes);
}
