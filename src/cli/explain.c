#include "cli/explain.h"

#include <getopt.h>
#include <string.h>

#include "base/size.h"
#include "formats/evidence.h"
#include "report/explain_report.h"
#include "report/page.h"
#include "ullage/checker.h"

static const char HELP[] =
    "usage: ullage explain FILE... [OPTIONS]\n"
    "\n"
    "Says why a job ran out of memory, which lines held it, and what makes it fit.\n"
    "FILE is a PyTorch memory snapshot, a profiler trace, a log with an out-of-memory message, or "
    "a\n"
    "folder with a file for each rank. It may be gzipped, or - for standard input.\n"
    "\n"
    "  --capacity SIZE  the size of the job's device: 23.5GiB, 80G, h100 (default: inferred)\n"
    "  --budget SIZE    exit with 1 if the peak of reserved memory is over this\n"
    "  --device N       whose memory (default: one that ran out, else the busiest)\n"
    "  --json           print JSON\n"
    "  --html OUT       also write a page with pictures\n"
    "\n"
    "Exit status: 0 fine, 1 the job ran out of memory or is over the capacity or the budget,\n"
    "2 bad usage or input.\n"
    "\n"
    "  ullage explain job.pickle\n"
    "  ullage explain job.pickle --capacity 24GiB --html job.html\n"
    "\n";

static ul_status read_budget(const char *text, uint64_t *out)
{
    UL_TRY(ul_size_parse(text, out));
    if (!*out || *out > UL_UNBOUNDED_CAPACITY)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "'%s' is not from 1 byte to 16 TiB", text);
    return UL_OK;
}

static ul_status read_option(cli_explain_request *self, int option, const char *value)
{
    self->help |= option == 'h';
    self->json |= option == 'j';
    switch (option) {
    case 'c':
        return cli_read_capacity(value, &self->options.capacity);
    case 'b':
        return read_budget(value, &self->options.budget);
    case 'd':
        return cli_read_device(value, &self->options.device);
    case 'o':
        self->html = value;
        return UL_OK;
    default:
        return UL_OK;
    }
}

static ul_status read_arguments(cli_explain_request *self, int argc, char **argv)
{
    static const struct option OPTIONS[] = {{"capacity", required_argument, NULL, 'c'},
                                            {"budget", required_argument, NULL, 'b'},
                                            {"device", required_argument, NULL, 'd'},
                                            {"html", required_argument, NULL, 'o'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    for (int option, index = 0; (option = getopt_long(argc, argv, ":h", OPTIONS, &index)) != -1;) {
        UL_TRY(cli_check_option(option, argv));
        if (read_option(self, option, optarg) != UL_OK)
            return ul_fail(UL_ERR_INVALID_ARGUMENT, "--%s: %s", OPTIONS[index].name,
                           ul_last_error());
    }
    self->paths = argv + optind;
    self->count = (size_t)(argc - optind);
    if (!self->count && !self->help)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "explain needs a FILE, or - for standard input");
    return UL_OK;
}

static const char *name_of(const char *path)
{
    return strcmp(path, "-") ? path : "standard input";
}

static int print(const cli_explain_request *request, const char *path,
                 const ul_explanation *explanation)
{
    if (request->html && ul_explain_save_html(explanation, path, request->html) != UL_OK)
        return cli_complain("%s", ul_last_error());
    cli_progress_clear();
    (request->json ? ul_explain_write_json : ul_explain_write_text)(explanation, path, stdout);
    bool is_no = explanation->failed || explanation->over_budget || explanation->over_capacity;
    return is_no ? EXIT_VERDICT_NO : EXIT_FINE;
}

int cli_explain_snapshot(const cli_explain_request *request, const char *path,
                         const ul_snapshot *snapshot)
{
    ul_explanation explanation;
    int result = ul_explain(snapshot, &request->options, &explanation) == UL_OK
                     ? print(request, path, &explanation)
                     : cli_complain("%s %s", name_of(path), ul_last_error());
    ul_explanation_clear(&explanation);
    return result;
}

static int explain_file(const cli_explain_request *request, const char *path)
{
    ul_evidence evidence;
    int result = ul_evidence_read(path, request->options.progress, &evidence) == UL_OK
                     ? cli_explain_snapshot(request, path, &evidence.snapshot)
                     : cli_complain("%s %s", name_of(path), ul_last_error());
    ul_evidence_clear(&evidence);
    return result;
}

int cli_explain(int argc, char **argv)
{
    cli_explain_request self = {.options = {UL_BUSIEST_DEVICE, .progress = cli_progress()}};
    if (read_arguments(&self, argc, argv) != UL_OK)
        return cli_complain("%s (see ullage explain --help)", ul_last_error());
    if (self.help) {
        fputs(HELP, stdout);
        fputs(CLI_HOW_TO_RECORD, stdout);
        return EXIT_FINE;
    }
    ul_check_streams(false); /* A history has no uses to check. */
    return explain_file(&self, self.paths[0]);
}
