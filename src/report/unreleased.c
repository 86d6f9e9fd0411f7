#include "report/unreleased.h"

#include <inttypes.h>

#include "base/strings.h"
#include "query/process.h"
#include "threads/signature.h"

enum {
    GROUPS_SHOWN = 10, // of each kind
    REACHABLE_SHOWN = 5,
    FRAMES_SHOWN = 12,
};

#define POSITION "%" PRIX64 ":%" PRIX64

static void print_group(struct text *out, const struct unreleased_group *group)
{
    const char *ending = plural(group->count);
    if (group->holding == HOLDING_DESCRIPTOR)
        text_styled(out, TEXT_STRONG, "\n%s descriptor%s from %s, never closed",
                    text_count(group->count).string, ending, group->acquirer);
    else
        text_styled(out, TEXT_STRONG, "\n%s in %s block%s from %s, %s",
                    text_bytes(group->bytes).string, text_count(group->count).string, ending,
                    group->acquirer, group->holding == HOLDING_LOST ? "lost" : "still pointed to");
    if (group->lost_count && group->lost_count < group->count)
        text_print(out, " (%s still pointed to)",
                   text_count(group->count - group->lost_count).string);
    text_print(out, "\n  %s at " POSITION, *ending ? "the first" : "acquired",
               group->first.sequence, group->first.steps);
    if (group->holding == HOLDING_DESCRIPTOR)
        text_print(out, ": descriptor %" PRIu64 "%s%s\n", group->first_item,
                   group->example ? ", " : "", group->example ? group->example : "");
    else
        text_print(out, ": 0x%" PRIx64 "\n", group->first_item);
    for (size_t i = 0; i < MIN(group->stack.count, FRAMES_SHOWN); i++) {
        text_print(out, "    ");
        text_frame(out, &group->stack.frames[i]);
        text_print(out, "\n");
        if (string_equal(group->stack.frames[i].function, "main"))
            return;
    }
    if (group->stack.count > FRAMES_SHOWN)
        text_styled(out, TEXT_FAINT, "    (%zu more frames)\n", group->stack.count - FRAMES_SHOWN);
}

void unreleased_text(struct text *out, const struct unreleased *unreleased, const char *trace)
{
    static const char *const headings[] = {
        [RELEASE_INCONCLUSIVE] = "Inconclusive",
        [RELEASE_NO_LEAK] = "No leak",
        [RELEASE_MEMORY_LEAK] = "Memory leak",
        [RELEASE_DESCRIPTOR_LEAK] = "Descriptor leak",
    };
    enum text_style style = unreleased->verdict >= RELEASE_MEMORY_LEAK ? TEXT_ALARM
                            : unreleased->verdict == RELEASE_NO_LEAK   ? TEXT_GOOD
                                                                       : TEXT_STRONG;
    text_styled(out, style, "%s: %s.\n", headings[unreleased->verdict], unreleased->reason);
    text_print(out, "Acquired in the whole recording: blocks %s, descriptors %s.\n",
               text_count(unreleased->allocations).string,
               text_count(unreleased->descriptors).string);
    size_t shown[HOLDING_REACHABLE + 1] = {0}, hidden = 0;
    vec_each (group, &unreleased->groups) {
        if (shown[group->holding]++ <
            (group->holding == HOLDING_REACHABLE ? REACHABLE_SHOWN : GROUPS_SHOWN))
            print_group(out, group);
        else
            hidden++;
    }
    if (hidden)
        text_styled(out, TEXT_FAINT, "\n%zu smaller groups are left out; --json has them all.\n",
                    hidden);
    const struct unreleased_group *worst = unreleased->groups.items;
    if (unreleased->verdict != RELEASE_NO_LEAK && worst)
        text_print(out, "\nTo look at the first: hindcast debug %s@" POSITION "\n", trace,
                   worst->first.sequence, worst->first.steps);
    vec_each (note, &unreleased->notes)
        text_styled(out, TEXT_FAINT, "note: %s\n", *note);
}

static void write_position(struct json *json, const char *key, struct position position)
{
    SCOPED(free) char *text = xasprintf(POSITION, position.sequence, position.steps);
    json_string(json, key, text);
}

static void write_group(struct json *json, const struct unreleased_group *group)
{
    static const char *const patterns[] = {"unreachable", "never-closed", "still-reachable"};
    json_begin_object(json, NULL);
    json_string(json, "type", group->acquirer);
    json_uint(json, "count", group->count);
    json_uint(json, "count_growth", group->count);
    json_uint(json, "bytes_growth", group->bytes);
    json_uint(json, "unreachable", group->lost_count);
    json_string(json, "pattern", patterns[group->holding]);
    json_begin_array(json, "path");
    for (size_t i = group->stack.count; i-- > 0;) {
        DEFER(buffer_deinit) struct buffer name = {0};
        process_name_frame(&group->stack.frames[i], &name);
        json_string(json, NULL, buffer_text(&name));
    }
    json_end_array(json);
    json_frames(json, "frames", group->stack.frames, group->stack.count);
    json_string(json, "file", group->example);
    write_position(json, "first_position", group->first);
    write_position(json, "last_position", group->last);
    json_end_object(json);
}

static void write_signature(struct json *json, const struct unreleased *unreleased,
                            const char *verdict)
{
    enum holding guilty =
        unreleased->verdict == RELEASE_MEMORY_LEAK ? HOLDING_LOST : HOLDING_DESCRIPTOR;
    vec_each (group, &unreleased->groups) {
        if (unreleased->verdict >= RELEASE_MEMORY_LEAK && group->holding == guilty) {
            DEFER(buffer_deinit) struct buffer words = {0};
            signature_append_place(&words, &group->stack);
            json_string(json, "signature", signature_of(verdict, &words).text);
            return;
        }
    }
    json_null(json, "signature");
}

void unreleased_json(struct json *json, const struct unreleased *unreleased)
{
    static const char *const verdicts[] = {"inconclusive", "no-leak", "native-leak", "handle-leak"};
    json_string(json, "verdict", verdicts[unreleased->verdict]);
    write_signature(json, unreleased, verdicts[unreleased->verdict]);
    json_string(json, "reason", unreleased->reason);
    json_begin_array(json, "suspects");
    vec_each (group, &unreleased->groups)
        write_group(json, group);
    json_end_array(json);
    json_uint(json, "allocations", unreleased->allocations);
    json_uint(json, "descriptors", unreleased->descriptors);
    json_strings(json, "notes", &unreleased->notes);
}
