// Which suspects are worth reporting, and in what order.
#include "heap/suspects.h"

enum {
    MOST_SUSPECTS = 5,
};

static int compare_suspects(const void *left, const void *right)
{
    const struct suspect *a = left, *b = right;
    if (!a->bound != !b->bound)
        return a->bound ? 1 : -1;
    if (!a->path.count && !b->path.count && a->origin != b->origin)
        return COMPARE(b->origin, a->origin);
    // Framework objects often grow on behalf of the application's, under another holder.
    double weights[] = {[ORIGIN_FRAMEWORK] = 1, [ORIGIN_GENERATED] = 4, [ORIGIN_APPLICATION] = 16};
    return COMPARE((double)b->bytes_growth * weights[b->origin],
                   (double)a->bytes_growth * weights[a->origin]);
}

void suspects_excuse(const struct history *history, const struct dialect *dialect,
                     struct arena *arena, suspect_vec *suspects)
{
    size_t kept = 0;
    vec_each (suspect, suspects) {
        enum keeper keeper = suspect->path.count ? dialect->keeper(suspect) : KEEPER_OTHER;
        bool warms_up =
            suspect->is_slight && suspect->origin == ORIGIN_FRAMEWORK && keeper == KEEPER_OTHER;
        if (warms_up || keeper == KEEPER_POOL ||
            (keeper == KEEPER_WEAK && !history->sees_collection)) {
            vec_deinit(&suspect->companions);
            continue;
        }
        if (suspect->path.count)
            suspect->bound = dialect->bound(suspect, history->reach.graph, arena);
        suspects->items[kept++] = *suspect;
    }
    suspects->count = kept;
}

void suspects_rank(const struct dialect *dialect, suspect_vec *suspects)
{
    vec_sort(suspects, compare_suspects);
    size_t kept = 0;
    vec_each (suspect, suspects) {
        const struct suspect *worst = suspects->items;
        bool minor =
            suspect->origin < worst->origin && suspect->bytes_growth < worst->bytes_growth / 4;
        if (kept < MOST_SUSPECTS && !minor && (worst->bound || !suspect->bound))
            suspects->items[kept++] = *suspect;
        else
            vec_deinit(&suspect->companions);
    }
    suspects->count = kept;
    vec_each (suspect, suspects)
        suspect->pattern = dialect->pattern(suspect);
}
