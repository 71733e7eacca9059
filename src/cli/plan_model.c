/* `ullage plan` for a model's configuration. */
#include <math.h>

#include "base/size.h"
#include "cli/plan.h"
#include "estimate/model/read.h"
#include "report/plan_model.h"

/* Reads a flag's value, if it has one, with a function whose error continues the sentence. */
#define READ_FLAG(flag, text, read, out)                                                           \
    UL_TRY(                                                                                        \
        !(text) || read(text, out) == UL_OK                                                        \
            ? UL_OK                                                                                \
            : ul_fail(UL_ERR_INVALID_ARGUMENT, "%s is '%.80s', %s", flag, text, ul_last_error()))

static ul_status read_number(const char *text, double *out)
{
    const char *end = ul_decimal_parse(text, out);
    if (!end || *end || !(*out >= 1e-6 && *out <= UL_MODEL_MAX_COUNT))
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "and must be a number above 0 and at most %d",
                       UL_MODEL_MAX_COUNT);
    return UL_OK;
}

static ul_status read_count(const char *text, uint32_t *out)
{
    double number;
    if (read_number(text, &number) != UL_OK || number != floor(number))
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "and must be a whole number from 1 to %d",
                       UL_MODEL_MAX_COUNT);
    *out = (uint32_t)number;
    return UL_OK;
}

static ul_status read_teraflops(const char *text, double *out)
{
    UL_TRY(read_number(text, out));
    *out *= 1e12;
    return UL_OK;
}

static ul_status read_bandwidth(const char *text, double *out)
{
    uint64_t bytes;
    if (ul_size_parse(text, &bytes) != UL_OK || !bytes)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "and must be a size such as 50GiB");
    *out = (double)bytes;
    return UL_OK;
}

static ul_status read_flags(const plan_request *flags, ul_training *to, ul_plan_options *options)
{
    READ_FLAG("--batch", flags->batch, read_number, &to->batch);
    READ_FLAG("--seq-len", flags->seq_len, read_count, &to->length);
    READ_FLAG("--precision", flags->precision, ul_precision_parse, &to->activations);
    READ_FLAG("--weight-precision", flags->weight_precision, ul_precision_parse, &to->weights);
    READ_FLAG("--optimizer", flags->optimizer, ul_optimizer_parse, &to->optimizer);
    READ_FLAG("--attention", flags->attention, ul_attention_kind_parse, &to->attention);
    READ_FLAG("--shards", flags->shards, read_count, &to->shards);
    READ_FLAG("--tensor-shards", flags->tensor_shards, read_count, &to->tensor_shards);
    READ_FLAG("--platform", flags->platform, ul_training_platform_parse, &to->platform);
    READ_FLAG("--tflops", flags->tflops, read_teraflops, &to->flops_per_second);
    READ_FLAG("--host-bandwidth", flags->host_bandwidth, read_bandwidth,
              &options->bytes_per_second);
    return UL_OK;
}

/* The flags are read twice: a reader needs the shards, and the flags have the last word. */
static ul_status prepare(const plan_request *request, ul_input *input, ul_model_job *job,
                         ul_plan_options *options)
{
    ul_model_job_init(job);
    UL_TRY(read_flags(request, &job->training, options));
    UL_TRY(ul_model_read(input, request->path, request->name, job));
    UL_TRY(read_flags(request, &job->training, options));
    options->remat_policy = ul_model_job_policy(job, request->remat_policy);
    if (!request->has_time_limit)
        options->search_seconds = 0;
    return ul_model_job_settle(job);
}

int cli_plan_model(const plan_request *request, ul_input *input)
{
    ul_model_job job;
    ul_plan_options options = request->options;
    ul_policy_table table = {0};
    int result;
    if (prepare(request, input, &job, &options) == UL_OK &&
        ul_policy_table_make(&job, &options, &table) == UL_OK) {
        (request->json ? ul_report_model_json : ul_report_model_text)(stdout, &table);
        result = table.fits ? EXIT_FINE : EXIT_VERDICT_NO;
    } else {
        result = cli_complain("%s", ul_last_error());
    }
    ul_policy_table_clear(&table);
    return result;
}
