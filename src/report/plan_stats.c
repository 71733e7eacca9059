#include "report/plan_stats.h"

#include "plan/stats.h"

static void put(ul_json *json, const char *key, uint64_t bytes)
{
    ul_json_integer(json, key, (int64_t)bytes);
}

void ul_json_compiled_stats(ul_json *json, const ul_compiled_stats *stats)
{
    put(json, "argument_size_in_bytes", stats->argument_size_in_bytes);
    put(json, "output_size_in_bytes", stats->output_size_in_bytes);
    put(json, "alias_size_in_bytes", stats->alias_size_in_bytes);
    put(json, "temp_size_in_bytes", stats->temp_size_in_bytes);
    put(json, "host_argument_size_in_bytes", stats->host_argument_size_in_bytes);
    put(json, "host_output_size_in_bytes", stats->host_output_size_in_bytes);
    put(json, "host_alias_size_in_bytes", stats->host_alias_size_in_bytes);
    put(json, "host_temp_size_in_bytes", stats->host_temp_size_in_bytes);
    put(json, "total_bytes", ul_compiled_stats_total(stats, UL_ON_DEVICE));
    put(json, "host_total_bytes", ul_compiled_stats_total(stats, UL_ON_HOST));
}

void ul_json_packing(ul_json *json, const ul_plan_info *plan)
{
    put(json, "packed_bytes", plan->stats.temp_size_in_bytes);
    put(json, "lower_bound_bytes", plan->lower_bound_bytes);
    put(json, "host_packed_bytes", plan->stats.host_temp_size_in_bytes);
    put(json, "host_lower_bound_bytes", plan->host_lower_bound_bytes);
}

void ul_json_fit(ul_json *json, uint64_t capacity, bool fits)
{
    ul_json_optional(json, "capacity_bytes", capacity != UL_NO_LIMIT, capacity);
    if (capacity == UL_NO_LIMIT)
        ul_json_null(json, "fits");
    else
        ul_json_bool(json, "fits", fits);
}
