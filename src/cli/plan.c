#include "cli/plan.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/size.h"
#include "formats/buffers/buffers.h"
#include "formats/hlo/module.h"

#define HEAD (64 * UL_KIB)

static const cli_option OPTIONS[] = {
    {'c', "capacity", "SIZE", "the device's memory: 23.5GiB, 80G, h100 (default: no limit)",
     .word = cli_gpu_word},
    {'t', "time-limit", "SECONDS", "about how long to search for a lower packing; 0 for no search"},
    CLI_JSON_OPTION,
    {'f', "platform", "cpu|gpu|tpu", "whose compiler to follow (default: the file's, or gpu)",
     "For HLO or a model:"},
    {'H', "host-capacity", "SIZE", "pinned host memory for each device (default: no limit)",
     "For a model:"},
    {'r', "remat-policy", "POLICY",
     "one of MaxText's, custom:NAME=device|remat|offload,... or auto"},
    {'b', "batch", "N", "sequences for each device (default: the file's, or 1)"},
    {'s', "seq-len", "N", "tokens in a sequence (default: the file's, or 2048)"},
    {'p', "precision", "TYPE",
     "of the activations: bf16, fp16 or fp32 (default: the file's, or bf16)"},
    {'w', "weight-precision", "TYPE", "of the weights and the optimiser's state (default: fp32)"},
    {'z', "optimizer", "NAME", "adamw (default), adam, adam_pax, lion, momentum or sgd"},
    {'a', "attention", "fused|scores", "scores keeps the whole matrix (default: fused in 16 bits)"},
    {'d', "shards", "N", "devices that share the weights, as in FSDP (default: 1)"},
    {'T', "tensor-shards", "N", "how many of those split each layer (default: 1)"},
    {'F', "tflops", "N", "what a device sustains, to price recomputing (default: 400)"},
    {'B', "host-bandwidth", "SIZE", "bytes a second, to price offloading (default: 23.3GiB)"},
    {'o', "output", "FILE", "write the rows back with an offset column", "For a CSV:"},
    {0},
};

typedef struct input_kind {
    const char *name;
    const char *options; /* The letters, in OPTIONS, of those that only some kinds have. */
    int (*plan)(const plan_request *request, ul_input *input);
} input_kind;

static const input_kind HLO = {"a compiled XLA module", "f", cli_plan_hlo};
static const input_kind MODEL = {"a model's configuration", "rbspzdaHfwTFB", cli_plan_model};
static const input_kind BUFFERS = {"a list of buffers", "o", cli_plan_buffers};

static const char COMMON[] = "ctj";

static ul_status read_seconds(const char *text, double *out)
{
    const char *end = ul_decimal_parse(text, out);
    if (!end || (*end && strcmp(end, "s") != 0) || !(*out >= 0 && *out <= 1e6))
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "'%s' is not a number of seconds up to a million",
                       text);
    return UL_OK;
}

static ul_status read_value(void *context, int option, const char *value)
{
    ul_plan_options *options = context;
    if (option == 'o' && !strcmp(value, "-"))
        return ul_fail(UL_ERR_INVALID_ARGUMENT,
                       "give a file's name: standard output has the report");
    return option == 'c'   ? ul_size_parse(value, &options->device_budget)
           : option == 'H' ? ul_size_parse(value, &options->host_budget)
           : option == 't' ? read_seconds(value, &options->search_seconds)
                           : UL_OK;
}

static ul_status read_arguments(const cli_arguments *flags, plan_request *out)
{
    ul_plan_options options = UL_PLAN_DEFAULTS;
    UL_TRY(cli_read_values(flags, read_value, &options));
    if (flags->count != 1)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "plan takes one FILE, not %zu", flags->count);
    const char *path = *flags->operands;
    *out = (plan_request){.path = path,
                          .name = strcmp(path, "-") ? path : "standard input",
                          .json = cli_value(flags, 'j'),
                          .options = options,
                          .has_time_limit = cli_value(flags, 't'),
                          .remat_policy = cli_value(flags, 'r'),
                          .batch = cli_value(flags, 'b'),
                          .seq_len = cli_value(flags, 's'),
                          .precision = cli_value(flags, 'p'),
                          .optimizer = cli_value(flags, 'z'),
                          .shards = cli_value(flags, 'd'),
                          .attention = cli_value(flags, 'a'),
                          .weight_precision = cli_value(flags, 'w'),
                          .tensor_shards = cli_value(flags, 'T'),
                          .tflops = cli_value(flags, 'F'),
                          .host_bandwidth = cli_value(flags, 'B'),
                          .platform = cli_value(flags, 'f'),
                          .output = cli_value(flags, 'o')};
    return UL_OK;
}

static ul_status open_text(const char *path, ul_input *input)
{
    UL_TRY(ul_input_open(path, NULL, input));
    UL_TRY(ul_input_as_text(input));
    UL_TRY(ul_input_fill(input, HEAD));
    if (!ul_input_at_hand(input))
        return ul_fail(UL_ERR_FORMAT, "is empty");
    if (memchr(input->at, 0, ul_min(ul_input_at_hand(input), HEAD)))
        return ul_fail(UL_ERR_FORMAT, "is not text: plan reads HLO text, a model's config.json or "
                                      "YAML, or a CSV of buffers");
    return UL_OK;
}

static const input_kind *kind_of(const ul_input *input)
{
    const char *text = (const char *)input->at;
    size_t length = ul_input_at_hand(input);
    return ul_hlo_recognise(text, length)       ? &HLO
           : ul_buffers_recognise(text, length) ? &BUFFERS
                                                : &MODEL;
}

static int plan_as(const input_kind *kind, const cli_arguments *flags, const plan_request *request,
                   ul_input *input)
{
    for (const cli_option *at = OPTIONS; at->name; at++)
        if (cli_value(flags, at->key) && !strchr(COMMON, at->key) &&
            !strchr(kind->options, at->key))
            return cli_complain("--%s does not apply to %s, which is %s (see ullage plan --help)",
                                at->name, request->name, kind->name);
    return kind->plan(request, input);
}

static int run(const cli_arguments *flags)
{
    plan_request request;
    if (read_arguments(flags, &request) != UL_OK)
        return cli_misuse(flags);
    char config[PATH_MAX];
    struct stat about;
    if (strcmp(request.path, "-") != 0 && !stat(request.path, &about) && S_ISDIR(about.st_mode)) {
        snprintf(config, sizeof config, "%s/config.json", request.path);
        if (stat(config, &about) != 0)
            return plan_as(&HLO, flags, &request, NULL);
        request.path = request.name = config;
    }
    ul_input input;
    int result = open_text(request.path, &input) == UL_OK
                     ? plan_as(kind_of(&input), flags, &request, &input)
                     : cli_complain("%s %s", request.name, ul_last_error());
    ul_input_close(&input);
    return result;
}

const cli_command CLI_PLAN = {
    .name = "plan",
    .purpose = "what a compiled program or a model will need, and which remat policy fits",
    .usage = "FILE [OPTIONS]",
    .about = "Says what memory a program will need, before it runs. FILE may be gzipped or zipped, "
             "or - for standard input, and is told by its content:\n"
             "  XLA HLO text from compiled.as_text(), or a dump folder: XLA's stats, and the "
             "peak's buffers\n"
             "  a Hugging Face config.json or a MaxText YAML: an estimate of a training step, for "
             "each policy\n"
             "  a MiniMalloc CSV: an offset for each buffer",
    .options = OPTIONS,
    .exit_status = "0 it fits or there is no capacity, 1 it does not, 2 bad usage or input.",
    .examples = "ullage plan step.hlo --capacity h100\n"
                "ullage plan config.json --batch 2 --seq-len 8192 --shards 8 --capacity 32GiB",
    .run = run,
};
