#include "report/dry_run_report.h"
#include "report/json.h"

#define SCHEMA 1

static void write_size(ul_json *json, const char *key, uint64_t size)
{
    ul_json_integer(json, key, (int64_t)size);
}

static void write_place(ul_json *json, const char *place)
{
    if (place)
        ul_json_string(json, "place", place);
    else
        ul_json_null(json, "place");
}

static void write_peaks(ul_json *json, const ul_dry_device *device)
{
    ul_json_integer(json, "device", device->index);
    ul_json_bool(json, "fits", device->fits);
    ul_json_integer(json, "peak_allocated_bytes", device->stats.allocated_bytes.all.peak);
    ul_json_integer(json, "peak_reserved_bytes", device->stats.reserved_bytes.all.peak);
    write_size(json, "outside_bytes", device->outside);
    write_size(json, "needed_bytes", device->needed);
}

static void write_failure(ul_json *json, const ul_dry_result *result)
{
    if (!result->device->failed_request) {
        ul_json_null(json, "failure");
        return;
    }
    ul_json_open(json, "failure", '{');
    write_size(json, "requested_bytes", result->device->failed_request);
    ul_json_optional(json, "step", result->process->failure_step, result->process->failure_step);
    write_place(json, result->process->failure_place);
    ul_json_close(json, '}');
}

static void write_estimates(ul_json *json, const ul_dry_device *device)
{
    ul_json_open(json, "estimates", '{');
    for (size_t i = 0; i < device->estimate_count; i++) {
        const ul_dry_estimate *estimate = &device->estimates[i];
        ul_json_open(json, estimate->name, '{');
        write_size(json, "bytes", estimate->bytes);
        write_size(json, "low_bytes", estimate->low);
        write_size(json, "high_bytes", estimate->high);
        ul_json_close(json, '}');
    }
    ul_json_close(json, '}');
}

static void write_note(void *json, const char *note)
{
    ul_json_string(json, NULL, note);
}

static void write_remarks(ul_json *json, const ul_dry_result *result)
{
    ul_json_open(json, "warnings", '[');
    for (size_t i = 0; i < result->remarks.count; i++) {
        const ul_dry_remark *remark = &result->remarks.items[i];
        if (!remark->count)
            continue;
        ul_json_open(json, NULL, '{');
        ul_json_string(json, "message", remark->text);
        write_place(json, remark->place);
        write_size(json, "count", remark->count);
        ul_json_close(json, '}');
    }
    ul_json_close(json, ']');
    ul_json_open(json, "notes", '[');
    ul_dry_notes(result, (ul_listener){write_note, json});
    ul_json_close(json, ']');
}

static void write_search(ul_json *json, const ul_dry_search *search, bool fits)
{
    ul_json_open(json, "search", '{');
    ul_json_string(json, "name", search->name);
    ul_json_optional(json, "value", fits, search->value);
    ul_json_open(json, "trials", '[');
    for (size_t i = 0; i < search->trials.count; i++) {
        const ul_dry_trial *trial = &search->trials.items[i];
        ul_json_open(json, NULL, '{');
        write_size(json, "value", trial->value);
        ul_json_bool(json, "fits", trial->fits);
        ul_json_string(json, "verdict", ul_dry_verdict(trial->fits, trial->is_close));
        write_size(json, "needed_bytes", trial->needed);
        ul_json_close(json, '}');
    }
    ul_json_close(json, ']');
    ul_json_close(json, '}');
}

static void write_run(ul_json *json, const ul_dry_result *result)
{
    const ul_dry_process *process = result->process;
    ul_json_string(json, "gpu", result->options.gpu->name);
    write_size(json, "capacity_bytes", result->options.capacity);
    ul_json_optional(json, "world_size", process->world_size, process->world_size);
    ul_json_string(json, "torch", process->torch);
    ul_json_string(json, "cuda", process->cuda);
    write_size(json, "steps", process->steps);
    ul_json_string(json, "ending", UL_DRY_ENDINGS[process->ending]);
}

void ul_dry_write_json(const ul_dry_report *report, FILE *file)
{
    const ul_dry_result *result = report->result;
    ul_json json = {.file = file};
    ul_json_open(&json, NULL, '{');
    ul_json_integer(&json, "schema", SCHEMA);
    ul_json_string(&json, "verdict", ul_dry_verdict(result->device->fits, result->is_close));
    write_peaks(&json, result->device);
    ul_json_bool(&json, "needed_is_lower_bound", result->is_at_least);
    ul_json_integer(&json, "headroom_bytes", ul_dry_headroom(result));
    write_run(&json, result);
    write_failure(&json, result);
    write_estimates(&json, result->device);
    write_remarks(&json, result);
    if (report->search)
        write_search(&json, report->search, result->device->fits);
    ul_json_open(&json, "devices", '[');
    for (size_t i = 0; i < result->devices.count; i++) {
        ul_json_open(&json, NULL, '{');
        write_peaks(&json, &result->devices.items[i]);
        ul_json_close(&json, '}');
    }
    ul_json_close(&json, ']');
    ul_json_open(&json, "stats", '{');
    const char *key;
    for (size_t i = 0; (key = ul_stats_key(i)); i++)
        ul_json_integer(&json, key, ul_stats_value(&result->device->stats, i));
    ul_json_close(&json, '}');
    ul_json_close(&json, '}');
}
