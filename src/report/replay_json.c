#include "alloc/policy.h"
#include "report/json.h"
#include "report/replay_report.h"

#define SCHEMA 1

static void write_recorded(ul_json *json, const ul_timeline *timeline)
{
    ul_json_open(json, "recorded", '{');
    ul_json_count(json, "events", timeline->device->records.count);
    ul_json_bool(json, "whole", ul_timeline_is_whole(timeline));
    ul_settings settings = timeline->settings;
    settings.memory_fraction = timeline->snapshot->settings.memory_fraction;
    ul_json_string(json, "conf", ul_settings_for_torch(&settings).text);
    ul_json_count(json, "peak_requested_bytes", timeline->peak_requested);
    ul_json_count(json, "peak_reserved_bytes", timeline->peak_reserved);
    ul_json_optional(json, "failed_request_bytes", timeline->fatal_request,
                     timeline->fatal_request);
    ul_json_close(json, '}');
}

static void write_failure(ul_json *json, const ul_replay_result *result)
{
    if (result->fits) {
        ul_json_null(json, "failure");
        return;
    }
    ul_json_open(json, "failure", '{');
    ul_json_optional(json, "event", result->failure.event != SIZE_MAX, result->failure.event);
    ul_json_count(json, "requested_bytes", result->failure.size);
    ul_json_string(json, "message", result->failure.message);
    ul_json_close(json, '}');
}

static void write_placements(ul_json *json, const ul_placements *placements)
{
    if (!placements->checked) {
        ul_json_null(json, "placements");
        return;
    }
    ul_json_open(json, "placements", '{');
    ul_json_count(json, "checked", placements->checked);
    ul_json_count(json, "matched", placements->matched);
    ul_json_optional(json, "first_divergence", placements->first_divergence != SIZE_MAX,
                     placements->first_divergence);
    ul_json_close(json, '}');
}

static void write_result(ul_json *json, const ul_replay_result *result)
{
    static const char *const STARTS[] = {"empty", "restored", "reallocated"};
    ul_json_string(json, "policy", ul_policy_name(result->options.policy));
    ul_json_bool(json, "fits", result->fits);
    ul_json_optional(json, "capacity_bytes", result->capacity, result->capacity);
    if (result->options.find_min_capacity)
        ul_json_optional(json, "min_capacity_bytes", result->min_capacity, result->min_capacity);
    ul_json_string(json, "start", STARTS[result->start]);
    ul_json_count(json, "driver_calls", result->driver_calls);
    write_failure(json, result);
    write_placements(json, &result->placements);
    ul_json_stats(json, "stats", &result->stats);
}

void ul_replay_write_json(const ul_replay_report *report, FILE *file)
{
    ul_json json = {.file = file};
    ul_json_open(&json, NULL, '{');
    ul_json_integer(&json, "schema", SCHEMA);
    ul_json_string(&json, "file", report->path);
    ul_json_integer(&json, "device", report->timeline->device->index);
    write_recorded(&json, report->timeline);
    ul_json_open(&json, "notes", '[');
    ul_replay_notes(report, ul_json_listener(&json));
    ul_json_close(&json, ']');
    if (report->count == 1) {
        write_result(&json, report->results);
    } else {
        ul_json_open(&json, "policies", '{');
        for (size_t i = 0; i < report->count; i++) {
            ul_json_open(&json, ul_policy_name(report->results[i].options.policy), '{');
            write_result(&json, &report->results[i]);
            ul_json_close(&json, '}');
        }
        ul_json_close(&json, '}');
    }
    ul_json_close(&json, '}');
}
