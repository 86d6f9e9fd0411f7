// Growth is traced to its head: the highest site at which objects multiply. The collection above
// it is the holder, and the highest application type at or beneath it takes the blame.
#include "heap/suspects.h"

#include <string.h>

#include "base/strings.h"

enum {
    KB = 1024,
    LEAST_OBJECTS = 5,
    MANY_OBJECTS = 20,
    MANY_SAMPLES = 6,
    LEAST_DOUBLINGS = 3,
};

struct inquiry {
    const struct history *history;
    const struct dialect *dialect;
    enum trend_shape shape;
    const struct heap_sample *first, *last;
    struct arena *arena;
    suspect_vec *out;
    point_vec points;
    int64_t *held;   // by site: the growth in bytes of all that is at or beneath it
    uint32_t *head;  // by site: the head at or above it, or NO_SITE
    bool *explained; // by type
};

static struct trend trend_at(struct inquiry *inquiry,
                             struct tally (*at)(const struct heap_sample *, uint32_t),
                             uint32_t index, bool of_bytes, double least)
{
    inquiry->points.count = 0;
    vec_each (sample, &inquiry->history->samples) {
        struct tally tally = at(sample, index);
        vec_push(&inquiry->points,
                 (struct point){sample->time, (double)(of_bytes ? tally.bytes : tally.count)});
    }
    return trend_of(inquiry->points.items, inquiry->points.count, least);
}

// An array that is replaced by ever larger ones never rises evenly.
static enum trend_shape shape_at(struct inquiry *inquiry,
                                 struct tally (*at)(const struct heap_sample *, uint32_t),
                                 uint32_t index)
{
    struct trend count = trend_at(inquiry, at, index, false, LEAST_OBJECTS);
    struct trend bytes = trend_at(inquiry, at, index, true, 64 * KB);
    bool ever_larger = count.growth < MANY_OBJECTS && bytes.shape == TREND_GROWING &&
                       bytes.rises + 1 == inquiry->points.count;
    if (count.growth >= LEAST_OBJECTS && !ever_larger)
        return count.shape;
    bool doubles = bytes.shape == TREND_UNCLEAR && bytes.rises >= LEAST_DOUBLINGS &&
                   bytes.growth >= 3 * (double)at(inquiry->first, index).bytes &&
                   bytes.growth >= 1024 * KB && count.growth == 0;
    return doubles ? TREND_GROWING : bytes.shape;
}

static int64_t site_count_growth(const struct inquiry *inquiry, uint32_t site)
{
    return (int64_t)(sample_site(inquiry->last, site).count -
                     sample_site(inquiry->first, site).count);
}

static int64_t site_bytes_growth(const struct inquiry *inquiry, uint32_t site)
{
    return (int64_t)(sample_site(inquiry->last, site).bytes -
                     sample_site(inquiry->first, site).bytes);
}

static int64_t type_count_growth(const struct inquiry *inquiry, uint32_t type)
{
    return (int64_t)(sample_type(inquiry->last, type).count -
                     sample_type(inquiry->first, type).count);
}

static int64_t type_bytes_growth(const struct inquiry *inquiry, uint32_t type)
{
    return (int64_t)(sample_type(inquiry->last, type).bytes -
                     sample_type(inquiry->first, type).bytes);
}

static enum type_origin origin_of(const struct inquiry *inquiry, uint32_t type)
{
    return inquiry->dialect->origin(&inquiry->history->types.items[type]);
}

// Frameworks fill pools and tables for minutes as they warm up, and a few samples rise by chance,
// so those need more growth to count.
static bool matters(const struct inquiry *inquiry, enum type_origin origin, int64_t count,
                    int64_t bytes)
{
    const struct history *history = inquiry->history;
    int64_t live = (int64_t)inquiry->last->live.bytes;
    int64_t least = origin != ORIGIN_FRAMEWORK && count >= MANY_OBJECTS ? 2 * KB : 128 * KB;
    if (history->samples.count < MANY_SAMPLES)
        least = MAX(least, MAX(32 * KB, live / 1000));
    if (inquiry->shape != TREND_GROWING || history->counts_garbage)
        least = MAX(least, MAX(256 * KB, live / 50));
    int64_t more_spare = (int64_t)(inquiry->last->spare - inquiry->first->spare);
    bool heap_follows = live - (int64_t)inquiry->first->live.bytes - more_spare >= bytes / 2;
    return bytes >= least &&
           (heap_follows || (origin != ORIGIN_FRAMEWORK && inquiry->shape == TREND_GROWING &&
                             !history->counts_garbage));
}

// Where nothing tells how full a collection is, an array that has doubled may be on its way to the
// next time, unless what it refers to has stopped multiplying.
static enum trend_shape shape_of_site(struct inquiry *inquiry, uint32_t site)
{
    enum trend_shape shape = shape_at(inquiry, sample_site, site);
    int64_t growth = site_bytes_growth(inquiry, site);
    int64_t before = (int64_t)sample_site(inquiry->first, site).bytes;
    bool alone = growth > inquiry->held[inquiry->history->sites.items[site].parent] / 2;
    return shape == TREND_LEVELLED && !inquiry->history->reach.graph->lookup.bytes_in_use &&
                   alone && before && growth >= before / 10 * 9 && !site_count_growth(inquiry, site)
               ? TREND_UNCLEAR
               : shape;
}

static void find_heads(struct inquiry *inquiry)
{
    const struct site *sites = inquiry->history->sites.items;
    uint32_t count = (uint32_t)inquiry->history->sites.count;
    for (uint32_t site = count; site--;) {
        inquiry->held[site] += site_bytes_growth(inquiry, site);
        if (sites[site].parent != NO_SITE)
            inquiry->held[sites[site].parent] += inquiry->held[site];
    }
    for (uint32_t site = 0; site < count; site++) {
        uint32_t parent = sites[site].parent;
        inquiry->head[site] = parent == NO_SITE ? NO_SITE : inquiry->head[parent];
        if (parent == NO_SITE || inquiry->head[site] != NO_SITE || inquiry->held[site] <= 0)
            continue;
        // An array that grows because objects are added to it is their holder, not a head.
        bool multiplies = site_count_growth(inquiry, site) >= LEAST_OBJECTS;
        bool swells = site_bytes_growth(inquiry, site) > inquiry->held[site] / 10 * 9;
        if (multiplies && site_only_passes(inquiry->history, site))
            continue;
        if ((multiplies || swells) && shape_of_site(inquiry, site) == inquiry->shape)
            inquiry->head[site] = site;
    }
}

static void add_companions(struct inquiry *inquiry, struct suspect *suspect)
{
    for (uint32_t type = 0; type < inquiry->history->types.count; type++)
        if (type_count_growth(inquiry, type) >= MAX(LEAST_OBJECTS, suspect->count_growth / 2))
            vec_push(&suspect->companions, inquiry->history->types.items[type].name);
}

static struct suspect *add_suspect(struct inquiry *inquiry, uint32_t type, int64_t count,
                                   int64_t bytes)
{
    struct suspect *suspect =
        vec_push(inquiry->out, (struct suspect){
                                   .type = inquiry->history->types.items[type],
                                   .origin = origin_of(inquiry, type),
                                   .shape = inquiry->shape,
                                   .count = sample_type(inquiry->last, type).count,
                                   .count_growth = count,
                                   .bytes_growth = bytes,
                               });
    add_companions(inquiry, suspect);
    return suspect;
}

// The shortest way into a chain is often through its newest member, which some field holds for a
// moment. True if it found a way that needs no other member.
static bool avoid_members(const struct inquiry *inquiry, uint32_t object, struct path *path)
{
    const struct graph *graph = inquiry->history->reach.graph;
    bool through_member = false;
    for (size_t step = 0; step + 1 < path->count; step++)
        through_member |= graph->type[path->steps[step].object] == graph->type[object];
    if (!through_member)
        return false;
    DEFER(reach_deinit) struct reach reach = {0};
    reach_around(graph, graph->type[object], &reach);
    return path_find(&reach, object, inquiry->arena, path);
}

static void add_path(struct inquiry *inquiry, struct suspect *suspect, uint32_t site, uint32_t head)
{
    const struct history *history = inquiry->history;
    const struct site *sites = history->sites.items;
    if (sites[site].newest == NO_OBJECT ||
        !path_find(&history->reach, sites[site].newest, inquiry->arena, &suspect->path))
        return;
    const char *name = history->types.items[sites[head].type].name;
    bool rerouted = avoid_members(inquiry, sites[site].newest, &suspect->path);
    size_t step = rerouted ? 0 : MIN(sites[head].depth, suspect->path.count) - 1;
    while (step + 1 < suspect->path.count && strcmp(suspect->path.steps[step].type, name))
        step++;
    suspect->first_growing = step;
    for (const struct path_step *above = suspect->path.steps; step--; above++)
        if (!(above->flags & TYPE_DELEGATE) &&
            inquiry->dialect->origin(
                &(struct known_type){above->type, above->module, above->flags}) != ORIGIN_FRAMEWORK)
            suspect->owner = above;
    suspect->members = sample_site(inquiry->last, site).count;
    suspect->is_full = site_is_full(history, site);
    suspect->holder_grew = site_bytes_growth(inquiry, sites[head].parent) != 0;
}

// All that grows under one holder.
struct group {
    uint32_t holder, blamed;
    enum type_origin origin;
    int64_t bytes, weight;
};

static bool is_beneath(const struct site *sites, uint32_t site, uint32_t above)
{
    while (site != NO_SITE && site > above)
        site = sites[site].parent;
    return site == above;
}

static void weigh(const struct inquiry *inquiry, struct group *group, uint32_t site)
{
    const struct site *sites = inquiry->history->sites.items;
    bool multiplies = site_count_growth(inquiry, site) >= LEAST_OBJECTS;
    enum type_origin origin = multiplies ? origin_of(inquiry, sites[site].type) : ORIGIN_FRAMEWORK;
    int64_t weight = origin ? inquiry->held[site] : site_bytes_growth(inquiry, site);
    if (group->blamed == NO_SITE || origin > group->origin ||
        (origin == group->origin && weight > group->weight &&
         !(origin && is_beneath(sites, site, group->blamed)))) {
        group->blamed = site;
        group->origin = origin;
        group->weight = weight;
    }
}

// Structures are no objects of their own, so an array of the application's stands in for them.
static void blame_elements(struct inquiry *inquiry, struct suspect *suspect)
{
    if (suspect->origin != ORIGIN_FRAMEWORK || !suspect->first_growing)
        return;
    const struct path_step *holder = &suspect->path.steps[suspect->first_growing - 1];
    if (!string_ends(holder->type, "[]"))
        return;
    struct known_type element = {
        arena_strndup(inquiry->arena, holder->type, strlen(holder->type) - 2), holder->module, 0};
    if (holder->field && strchr(holder->field, '.') &&
        inquiry->dialect->origin(&element) == ORIGIN_APPLICATION) {
        suspect->type = element;
        suspect->origin = ORIGIN_APPLICATION;
        suspect->count = suspect->members;
    }
}

// Of the framework's types, the highest that is more than a collection's own: a stream, say, and
// not its buffer.
static uint32_t highest_owner(const struct inquiry *inquiry, uint32_t start)
{
    const struct site *sites = inquiry->history->sites.items;
    uint32_t owner = start;
    for (uint32_t site = start; inquiry->head[site] != NO_SITE; site = sites[site].parent)
        if (site_count_growth(inquiry, site) >= LEAST_OBJECTS &&
            !inquiry->dialect->is_link(&inquiry->history->types.items[sites[site].type]))
            owner = site;
    return owner;
}

static void accuse(struct inquiry *inquiry, const struct group *group)
{
    const struct site *sites = inquiry->history->sites.items;
    uint32_t type = sites[group->blamed].type;
    int64_t bytes = group->bytes + MAX(0, site_bytes_growth(inquiry, group->holder)), count = 0;
    const int64_t least_hoard[] = {
        [ORIGIN_FRAMEWORK] = 50, [ORIGIN_GENERATED] = MANY_OBJECTS, [ORIGIN_APPLICATION] = 8};
    bool hoarded = site_count_growth(inquiry, group->blamed) >= least_hoard[group->origin] &&
                   inquiry->shape == TREND_GROWING && site_hoards(inquiry->history, group->blamed);
    if (!hoarded && !matters(inquiry, group->origin, MANY_OBJECTS, bytes))
        return;
    for (uint32_t site = 0; site < inquiry->history->sites.count; site++) {
        if (inquiry->head[site] == NO_SITE || sites[inquiry->head[site]].parent != group->holder)
            continue;
        count += sites[site].type == type ? site_count_growth(inquiry, site) : 0;
        inquiry->explained[sites[site].type] = true;
    }
    if (sites[group->holder].parent != NO_SITE)
        inquiry->explained[sites[group->holder].type] = true;
    bool only_moved =
        type_bytes_growth(inquiry, type) < site_bytes_growth(inquiry, group->blamed) / 3;
    bool is_slight = !matters(inquiry, group->origin, count, bytes);
    if (only_moved || (is_slight && !hoarded))
        return;
    struct suspect *suspect = add_suspect(inquiry, type, count, bytes);
    suspect->is_slight = is_slight;
    add_path(inquiry, suspect, group->blamed, inquiry->head[group->blamed]);
    blame_elements(inquiry, suspect);
}

static void accuse_sites(struct inquiry *inquiry)
{
    const struct site *sites = inquiry->history->sites.items;
    DEFER(map_deinit) struct map by_holder = {0};
    DEFER(vec_deinit) VEC(struct group) groups = {0};
    for (uint32_t site = 0; site < inquiry->history->sites.count; site++) {
        uint32_t head = inquiry->head[site];
        if (head == NO_SITE)
            continue;
        union map_value *index = map_slot(&by_holder, sites[head].parent);
        if (!index->number) {
            vec_push(&groups, (struct group){.holder = sites[head].parent, .blamed = NO_SITE});
            index->number = groups.count;
        }
        struct group *group = &groups.items[index->number - 1];
        group->bytes += site_bytes_growth(inquiry, site);
        weigh(inquiry, group, site);
    }
    vec_each (group, &groups) {
        if (group->origin == ORIGIN_FRAMEWORK)
            group->blamed = highest_owner(inquiry, group->blamed);
        accuse(inquiry, group);
    }
}

static uint32_t fullest_site(const struct inquiry *inquiry, uint32_t type)
{
    uint32_t best = NO_SITE;
    for (uint32_t site = 0; site < inquiry->last->by_site.count; site++)
        if (inquiry->history->sites.items[site].type == type &&
            (best == NO_SITE ||
             site_bytes_growth(inquiry, site) > site_bytes_growth(inquiry, best)))
            best = site;
    return best;
}

// What a type's growth comes to, with that of the types that it owns.
struct share {
    bool grows, has_site;
    uint32_t site, head;
    int64_t bytes;
};

// Goes up the latest sample's sites for as long as they hold many objects. Of the growing types
// there, the most the application's own, and then the highest, is given this type's growth.
static void give_to_owner(const struct inquiry *inquiry, struct share *shares, uint32_t type)
{
    const struct site *sites = inquiry->history->sites.items;
    uint32_t start = inquiry->history->reach.parent ? fullest_site(inquiry, type) : NO_SITE;
    uint32_t blamed = start, head = start, owner = type;
    for (uint32_t site = start; site != NO_SITE && sites[site].depth; site = sites[site].parent) {
        if (site != start && sample_site(inquiry->last, site).count < LEAST_OBJECTS)
            break;
        if (!shares[sites[site].type].grows)
            continue;
        head = site;
        if (origin_of(inquiry, sites[site].type) >=
            MAX(origin_of(inquiry, owner), ORIGIN_GENERATED))
            owner = sites[blamed = site].type;
    }
    struct share *share = &shares[owner];
    share->bytes += type_bytes_growth(inquiry, type);
    if (start != NO_SITE && (!share->has_site || owner == type))
        *share = (struct share){true, true, blamed, head, share->bytes};
}

// For tables of types, and for objects whose shortest path differs from sample to sample.
static void accuse_types(struct inquiry *inquiry, enum type_origin least)
{
    const struct history *history = inquiry->history;
    SCOPED(free) struct share *shares = xcalloc(history->types.count + 1, sizeof *shares);
    int64_t all_bytes = 0;
    for (uint32_t type = 0; type < history->types.count; type++) {
        shares[type].grows =
            !inquiry->explained[type] && shape_at(inquiry, sample_type, type) == inquiry->shape;
        all_bytes += shares[type].grows ? type_bytes_growth(inquiry, type) : 0;
    }
    for (uint32_t type = 0; type < history->types.count; type++)
        if (shares[type].grows)
            give_to_owner(inquiry, shares, type);
    for (uint32_t type = 0; type < history->types.count; type++) {
        const struct share *share = &shares[type];
        enum type_origin origin = origin_of(inquiry, type);
        int64_t count = type_count_growth(inquiry, type);
        bool may_own_the_rest =
            history->lacks_references && origin != ORIGIN_FRAMEWORK && count >= MANY_OBJECTS;
        if (share->bytes <= 0 || origin < least ||
            (share->has_site && count >= LEAST_OBJECTS && site_only_passes(history, share->site)) ||
            !matters(inquiry, origin, count, may_own_the_rest ? all_bytes : share->bytes))
            continue;
        struct suspect *suspect = add_suspect(inquiry, type, count, share->bytes);
        if (share->has_site)
            add_path(inquiry, suspect, share->site, share->head);
    }
}

static void inquiry_deinit(struct inquiry *inquiry)
{
    vec_deinit(&inquiry->points);
    free(inquiry->held);
    free(inquiry->head);
    free(inquiry->explained);
}

static struct inquiry inquiry_into(const struct history *history, const struct dialect *dialect,
                                   struct arena *arena, suspect_vec *out)
{
    return (struct inquiry){
        .history = history,
        .dialect = dialect,
        .first = history->samples.items,
        .last = vec_last(&history->samples),
        .arena = arena,
        .out = out,
        .held = xcalloc(history->sites.count + 1, sizeof(int64_t)),
        .head = xcalloc(history->sites.count + 1, sizeof(uint32_t)),
        .explained = xcalloc(history->types.count + 1, sizeof(bool)),
    };
}

void suspects_find(const struct history *history, const struct dialect *dialect,
                   enum trend_shape shape, struct arena *arena, suspect_vec *out)
{
    DEFER(inquiry_deinit) struct inquiry inquiry = inquiry_into(history, dialect, arena, out);
    inquiry.shape = shape;
    if (!history->lacks_references) {
        find_heads(&inquiry);
        accuse_sites(&inquiry);
    }
    bool has_any = false, has_application = false;
    vec_each (suspect, out) {
        has_any |= !suspect->is_slight;
        has_application |= !suspect->is_slight && suspect->origin == ORIGIN_APPLICATION;
    }
    if (!has_application)
        accuse_types(&inquiry, has_any ? ORIGIN_APPLICATION : ORIGIN_FRAMEWORK);
    if (shape != TREND_LEVELLED)
        suspects_excuse(history, dialect, arena, out);
    suspects_rank(dialect, out);
}

// Its objects are replaced, and the one at the top of their path is not.
static bool is_renewed_in_place(const struct history *history, uint32_t index)
{
    const struct site *site = &history->sites.items[index], *top = site;
    while (top->depth > 1)
        top = &history->sites.items[top->parent];
    size_t often = MAX(history->samples.count / 2, 1U);
    return site->renewals >= often && top->renewals < often;
}

bool suspects_find_bounded(const struct history *history, const struct dialect *dialect,
                           struct arena *arena, suspect_vec *out)
{
    if (history->lacks_references)
        return false;
    DEFER(inquiry_deinit) struct inquiry inquiry = inquiry_into(history, dialect, arena, out);
    const struct site *sites = history->sites.items;
    for (uint32_t site = (uint32_t)history->sites.count; site--;) {
        inquiry.held[site] += (int64_t)sample_site(inquiry.last, site).bytes;
        if (sites[site].parent != NO_SITE)
            inquiry.held[sites[site].parent] += inquiry.held[site];
    }
    uint32_t best = NO_SITE;
    int64_t least = MAX(128 * KB, (int64_t)inquiry.last->live.bytes / 10);
    for (uint32_t site = 0; site < history->sites.count; site++) {
        int64_t count = (int64_t)sample_site(inquiry.last, site).count;
        if (inquiry.held[site] < least || count < MANY_OBJECTS ||
            !is_renewed_in_place(history, site) ||
            llabs(site_count_growth(&inquiry, site)) > count / 5)
            continue;
        if (best == NO_SITE ||
            origin_of(&inquiry, sites[site].type) > origin_of(&inquiry, sites[best].type))
            best = site;
    }
    if (best == NO_SITE)
        return false;
    struct suspect *suspect = add_suspect(&inquiry, sites[best].type, 0, 0);
    suspect->count = sample_site(inquiry.last, best).count;
    add_path(&inquiry, suspect, best, best);
    return true;
}

void suspects_deinit(suspect_vec *suspects)
{
    vec_each (suspect, suspects)
        vec_deinit(&suspect->companions);
    vec_deinit(suspects);
}
