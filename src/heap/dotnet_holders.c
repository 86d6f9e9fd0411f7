#include "heap/dotnet_holders.h"

#include <inttypes.h>
#include <string.h>

#include "base/strings.h"

// A bound that is further off than these does not excuse growth.
enum {
    FARTHEST_LIMIT = 50, // times what is held now
    LONGEST_EXPIRY_SECONDS = 600,
};

enum {
    TICKS_A_SECOND = 10000000,
    ARRAY_HEADER = 24,
    LARGEST_WRAPPER = 200,
};

// An EventPipe snapshot does not give the class.
static bool is_static_of_application(const struct graph_root *root)
{
    return root->kind == ROOT_STATIC && root->name && strchr(root->name, '.') &&
           !dotnet_is_frameworks(root->name);
}

static const struct path_step *first_below_owner(const struct suspect *suspect)
{
    return suspect->owner ? suspect->owner + 1 : suspect->path.steps;
}

// Small objects, each with a weak reference.
static bool is_weak(const struct suspect *suspect)
{
    vec_each (name, &suspect->companions)
        if (string_starts(*name, "System.WeakReference"))
            return suspect->bytes_growth < suspect->count_growth * LARGEST_WRAPPER;
    return false;
}

enum keeper dotnet_keeper(const struct suspect *suspect)
{
    static const char *const pools[] = {"System.Buffers.*ArrayPool*", "*.PinnedBlockMemoryPool",
                                        "Microsoft.Extensions.ObjectPool.DefaultObjectPool<*",
                                        NULL};
    const struct path *path = &suspect->path;
    const struct path_step *first = first_below_owner(suspect);
    bool direct = suspect->owner || is_static_of_application(&path->root);
    for (const struct path_step *step = first; step < path->steps + suspect->first_growing;
         step++) {
        if (wildcard_match_any(step->type, pools))
            return KEEPER_POOL;
        direct &= string_starts(step->type, "System.Collections.") || string_ends(step->type, "[]");
    }
    return !direct ? KEEPER_OTHER : is_weak(suspect) ? KEEPER_WEAK : KEEPER_APPLICATION;
}

// 0 where there is no such field.
static int64_t number_in(const struct graph *graph, const struct path_step *step, const char *field)
{
    const struct graph_lookup *lookup = &graph->lookup;
    int64_t value;
    return lookup->number && lookup->number(lookup->context, graph, step->object, field, &value)
               ? value
               : 0;
}

static bool is_in_sight(int64_t limit, int64_t held)
{
    return held > 0 && held <= limit && limit / FARTHEST_LIMIT <= held;
}

static const char *bound_of_framework(const struct suspect *suspect, const struct graph *graph,
                                      const struct path_step *step, struct arena *arena)
{
    if (string_equal(step->type, "Microsoft.Extensions.Caching.Memory.MemoryCache")) {
        int64_t limit = number_in(graph, step, "_options._sizeLimit");
        if (is_in_sight(limit, number_in(graph, step, "_coherentState._cacheSize")))
            return arena_printf(arena, "a SizeLimit of %" PRId64, limit);
    } else if (string_equal(step->type, "Microsoft.Extensions.Caching.Memory.CacheEntry")) {
        int64_t ticks = number_in(graph, step, "_absoluteExpirationRelativeToNow._ticks");
        int64_t seconds =
            (ticks ? ticks : number_in(graph, step, "_slidingExpiration._ticks")) / TICKS_A_SECOND;
        // An entry above the growth is one that stays, and swells.
        if (step >= suspect->path.steps + suspect->first_growing && seconds > 0 &&
            seconds <= LONGEST_EXPIRY_SECONDS)
            return arena_printf(arena, "an expiry of %" PRId64 " s", seconds);
    } else if (string_starts(step->type, "System.Threading.Channels.BoundedChannel<") ||
               string_starts(step->type, "System.Collections.Concurrent.BlockingCollection<")) {
        int64_t limit = number_in(graph, step, "_b*Capacity");
        if (is_in_sight(limit, (int64_t)suspect->members))
            return arena_printf(arena, "a capacity of %" PRId64, limit);
    }
    return NULL;
}

static const char *bound_of_owner(const struct suspect *suspect, const struct graph *graph,
                                  struct arena *arena)
{
    static const char *const fields[] = {"*capacity", "*limit",      "*max",     "*maxSize",
                                         "*maxCount", "*maxEntries", "*maxItems"};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        int64_t limit = number_in(graph, suspect->owner, fields[i]);
        if (is_in_sight(limit, (int64_t)suspect->members))
            return arena_printf(arena, "a limit of %" PRId64 " in one of its fields", limit);
    }
    return NULL;
}

// A ring: the application's own array, which has kept its size.
static const char *bound_of_array(const struct suspect *suspect, const struct graph *graph,
                                  struct arena *arena)
{
    const struct path_step *first = first_below_owner(suspect);
    if (first + 1 != suspect->path.steps + suspect->first_growing || suspect->holder_grew ||
        !(first->flags & TYPE_ARRAY) || !first->field || strchr(first->field, '.'))
        return NULL;
    int64_t slots = ((int64_t)graph_size(graph, first->object) - ARRAY_HEADER) / 8;
    return is_in_sight(slots, (int64_t)suspect->members)
               ? arena_printf(arena, "a fixed array of %" PRId64, slots)
               : NULL;
}

const char *dotnet_bound(const struct suspect *suspect, const struct graph *graph,
                         struct arena *arena)
{
    if (suspect->count_growth <= 0)
        return NULL;
    const struct path *path = &suspect->path;
    const char *bound = NULL;
    for (const struct path_step *step = first_below_owner(suspect);
         step < path->steps + path->count && !bound; step++)
        bound = bound_of_framework(suspect, graph, step, arena);
    if (bound || dotnet_keeper(suspect) != KEEPER_APPLICATION)
        return bound;
    bound = bound_of_array(suspect, graph, arena);
    return bound || !suspect->owner ? bound : bound_of_owner(suspect, graph, arena);
}
