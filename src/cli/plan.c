#include "cli/plan.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/size.h"
#include "formats/buffers/buffers.h"
#include "formats/hlo/module.h"

#define HEAD (64 * UL_KIB)

static const char HELP[] =
    "usage: ullage plan FILE [OPTIONS]\n"
    "\n"
    "Says what memory a program will need, before it runs. FILE may be gzipped, or - for standard\n"
    "input, and is told by its content:\n"
    "\n"
    "XLA HLO text from compiled.as_text(), or a dump folder: XLA's stats, and the peak's buffers.\n"
    "  --platform cpu|gpu|tpu  whose rules apply (default: inferred)\n"
    "\n"
    "A Hugging Face config.json or a MaxText YAML: an estimate of a training step, for each "
    "policy.\n"
    "  --remat-policy P        one of MaxText's, custom:NAME=device|remat|offload,... or auto\n"
    "  --batch N               sequences for each device (default: the file's, or 1)\n"
    "  --seq-len N             tokens in a sequence (default: the file's, or 2048)\n"
    "  --precision P           of the activations: bf16, fp16 or fp32 (default: the file's, or "
    "bf16)\n"
    "  --weight-precision P    of the weights and the optimiser's state (default: fp32)\n"
    "  --optimizer O           adamw (default), adam, adam_pax, lion, momentum or sgd\n"
    "  --attention A           fused, or scores: the whole matrix (default: fused in 16 bits)\n"
    "  --shards N              devices that share the weights, as in FSDP (default: 1)\n"
    "  --tensor-shards N       how many of those split each layer (default: 1)\n"
    "  --platform gpu|tpu|cpu  whose compiler to follow (default: the YAML's, or gpu)\n"
    "  --tflops N              what a device sustains, to price recomputing (default: 400)\n"
    "  --host-bandwidth SIZE   bytes a second, to price offloading (default: 23.3GiB)\n"
    "  --host-capacity SIZE    pinned host memory for each device (default: no limit)\n"
    "\n"
    "A MiniMalloc CSV: an offset for each buffer.\n"
    "  --output FILE           write the rows back with an offset column\n"
    "\n"
    "For all:\n"
    "  --capacity SIZE         the device's memory: 23.5GiB, 80G, h100 (default: no limit)\n"
    "  --time-limit SECONDS    about how long to search for a lower packing; 0 for no search\n"
    "  --json                  print JSON\n"
    "\n"
    "Exit status: 0 it fits, or there is no capacity; 1 it does not; 2 bad usage or input.\n"
    "\n"
    "  ullage plan step.hlo --capacity h100\n"
    "  ullage plan config.json --batch 2 --seq-len 8192 --shards 8 --capacity 32GiB\n";

typedef struct input_kind {
    const char *name;
    const char *options; /* The letters, in OPTIONS, of those that only some kinds have. */
    int (*plan)(const plan_request *request, ul_input *input);
} input_kind;

static const input_kind HLO = {"a compiled XLA module", "f", cli_plan_hlo};
static const input_kind MODEL = {"a model's configuration", "rbspzdaHfwTFB", cli_plan_model};
static const input_kind BUFFERS = {"a list of buffers", "o", cli_plan_buffers};

static const char COMMON[] = "ctjh";
static const struct option OPTIONS[] = {{"capacity", required_argument, NULL, 'c'},
                                        {"time-limit", required_argument, NULL, 't'},
                                        {"json", no_argument, NULL, 'j'},
                                        {"help", no_argument, NULL, 'h'},
                                        {"platform", required_argument, NULL, 'f'},
                                        {"remat-policy", required_argument, NULL, 'r'},
                                        {"batch", required_argument, NULL, 'b'},
                                        {"seq-len", required_argument, NULL, 's'},
                                        {"precision", required_argument, NULL, 'p'},
                                        {"optimizer", required_argument, NULL, 'z'},
                                        {"shards", required_argument, NULL, 'd'},
                                        {"attention", required_argument, NULL, 'a'},
                                        {"weight-precision", required_argument, NULL, 'w'},
                                        {"tensor-shards", required_argument, NULL, 'T'},
                                        {"tflops", required_argument, NULL, 'F'},
                                        {"host-bandwidth", required_argument, NULL, 'B'},
                                        {"host-capacity", required_argument, NULL, 'H'},
                                        {"output", required_argument, NULL, 'o'},
                                        {0}};

/* By an option's letter: its value, or its name if it takes none. */
typedef struct given {
    const char *values[128];
} given;

static ul_status read_seconds(const char *text, double *out)
{
    const char *end = ul_decimal_parse(text, out);
    if (!end || (*end && strcmp(end, "s") != 0) || !(*out >= 0 && *out <= 1e6))
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "'%s' is not a number of seconds up to a million",
                       text);
    return UL_OK;
}

static ul_status read_value(ul_plan_options *options, int option, const char *value)
{
    if (option == 'o' && !strcmp(value, "-"))
        return ul_fail(UL_ERR_INVALID_ARGUMENT,
                       "give a file's name: standard output has the report");
    return option == 'c'   ? ul_size_parse(value, &options->device_budget)
           : option == 'H' ? ul_size_parse(value, &options->host_budget)
           : option == 't' ? read_seconds(value, &options->search_seconds)
                           : UL_OK;
}

static ul_status read_arguments(int argc, char **argv, given *flags, plan_request *out)
{
    ul_plan_options options = UL_PLAN_DEFAULTS;
    const char **values = flags->values;
    for (int option, index = 0; (option = getopt_long(argc, argv, ":h", OPTIONS, &index)) != -1;) {
        UL_TRY(cli_check_option(option, argv));
        values[option] = optarg ? optarg : "";
        if (read_value(&options, option, values[option]) != UL_OK)
            return ul_fail(UL_ERR_INVALID_ARGUMENT, "--%s: %s", OPTIONS[index].name,
                           ul_last_error());
    }
    if (optind != argc - 1 && !values['h'])
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "plan takes one FILE, not %d", argc - optind);
    const char *path = optind < argc ? argv[optind] : "";
    *out = (plan_request){.path = path,
                          .name = strcmp(path, "-") ? path : "standard input",
                          .json = values['j'],
                          .options = options,
                          .has_time_limit = values['t'],
                          .remat_policy = values['r'],
                          .batch = values['b'],
                          .seq_len = values['s'],
                          .precision = values['p'],
                          .optimizer = values['z'],
                          .shards = values['d'],
                          .attention = values['a'],
                          .weight_precision = values['w'],
                          .tensor_shards = values['T'],
                          .tflops = values['F'],
                          .host_bandwidth = values['B'],
                          .platform = values['f'],
                          .output = values['o']};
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

static int plan_as(const input_kind *kind, const given *flags, const plan_request *request,
                   ul_input *input)
{
    for (const struct option *at = OPTIONS; at->name; at++)
        if (flags->values[at->val] && !strchr(COMMON, at->val) && !strchr(kind->options, at->val))
            return cli_complain("--%s does not apply to %s, which is %s (see ullage plan --help)",
                                at->name, request->name, kind->name);
    return kind->plan(request, input);
}

int cli_plan(int argc, char **argv)
{
    given flags = {{0}};
    plan_request request;
    if (read_arguments(argc, argv, &flags, &request) != UL_OK)
        return cli_complain("%s (see ullage plan --help)", ul_last_error());
    if (flags.values['h']) {
        fputs(HELP, stdout);
        return EXIT_FINE;
    }
    char config[PATH_MAX];
    struct stat about;
    if (strcmp(request.path, "-") != 0 && !stat(request.path, &about) && S_ISDIR(about.st_mode)) {
        snprintf(config, sizeof config, "%s/config.json", request.path);
        if (stat(config, &about) != 0)
            return plan_as(&HLO, &flags, &request, NULL);
        request.path = request.name = config;
    }
    ul_input input;
    int result = open_text(request.path, &input) == UL_OK
                     ? plan_as(kind_of(&input), &flags, &request, &input)
                     : cli_complain("%s %s", request.name, ul_last_error());
    ul_input_close(&input);
    return result;
}
