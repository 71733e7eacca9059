#include <getopt.h>
#include <string.h>

#include "alloc/policy.h"
#include "cli/cli.h"
#include "formats/snapshot_file.h"
#include "report/replay_report.h"
#include "ullage/checker.h"

static const char HELP[] =
    "usage: ullage replay FILE [OPTIONS]\n"
    "\n"
    "Runs the history in a PyTorch memory snapshot through the allocator, with no GPU.\n"
    "FILE may be gzipped, or - for standard input.\n"
    "\n"
    "  --policy torch|tight  PyTorch's decisions or ullage's (default: both, side by side)\n"
    "  --conf STRING         settings, as in PYTORCH_CUDA_ALLOC_CONF (default: the recorded ones)\n"
    "  --capacity SIZE       what the allocator may have: 23.5GiB, 80G, h100 (default: inferred)\n"
    "  --device N            whose history (default: the longest)\n"
    "  --min-capacity        also find the smallest capacity that fits\n"
    "  --json                print JSON\n"
    "\n"
    "Exit status: 0 it fits (under either policy, side by side), 1 it does not, 2 bad usage or "
    "input.\n"
    "\n"
    "  ullage replay job.pickle\n"
    "  ullage replay job.pickle --policy torch --conf expandable_segments:True --capacity 23GiB\n";

typedef struct request {
    const char *path;
    const char *conf; /* NULL for the recorded settings. */
    ul_replay_options options;
    uint32_t device;
    bool one_policy, json, help;
} request;

static ul_status read_value(request *self, int option, const char *value)
{
    switch (option) {
    case 'p':
        self->one_policy = true;
        return ul_policy_parse(value, &self->options.policy);
    case 's':
        self->conf = value;
        self->options.settings = ul_settings_default();
        return ul_settings_apply(&self->options.settings, value);
    case 'c':
        return cli_read_capacity(value, &self->options.capacity);
    default:
        return cli_read_device(value, &self->device);
    }
}

static ul_status read_arguments(request *self, int argc, char **argv)
{
    static const struct option OPTIONS[] = {
        {"policy", required_argument, NULL, 'p'},   {"conf", required_argument, NULL, 's'},
        {"capacity", required_argument, NULL, 'c'}, {"device", required_argument, NULL, 'd'},
        {"min-capacity", no_argument, NULL, 'm'},   {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},           {0}};
    for (int option, index = 0; (option = getopt_long(argc, argv, ":h", OPTIONS, &index)) != -1;) {
        UL_TRY(cli_check_option(option, argv));
        self->help |= option == 'h';
        self->json |= option == 'j';
        self->options.find_min_capacity |= option == 'm';
        if (!strchr("hjm", option) && read_value(self, option, optarg) != UL_OK)
            return ul_fail(UL_ERR_INVALID_ARGUMENT, "--%s: %s", OPTIONS[index].name,
                           ul_last_error());
    }
    self->path = argv[optind];
    if (optind != argc - 1 && !self->help)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "replay takes one FILE, not %d", argc - optind);
    return UL_OK;
}

static const char *name_of(const request *self)
{
    return strcmp(self->path, "-") ? self->path : "standard input";
}

static int cannot_replay(const request *self)
{
    return cli_complain("%s cannot be replayed: %s", name_of(self), ul_last_error());
}

static int replay_and_print(request *self, ul_timeline *timeline)
{
    if (ul_timeline_calibrate(timeline, self->options.progress) != UL_OK)
        return cannot_replay(self);
    ul_replay_options options = self->options;
    if (!self->conf)
        options.settings = timeline->settings;

    ul_replay_result results[2];
    ul_replay_report report = {self->path, timeline, results, self->one_policy ? 1 : 2};
    bool fits = false;
    for (size_t i = 0; i < report.count; i++) {
        if (!self->one_policy)
            options.policy = i ? UL_POLICY_TIGHT : UL_POLICY_TORCH;
        if (ul_replay(timeline, &options, &results[i]) != UL_OK)
            return cannot_replay(self);
        fits |= results[i].fits;
    }
    cli_progress_clear();
    (self->json ? ul_replay_write_json : ul_replay_write_text)(&report, stdout);
    return fits ? EXIT_FINE : EXIT_VERDICT_NO;
}

int cli_replay(int argc, char **argv)
{
    request self = {.device = UL_BUSIEST_DEVICE, .options.progress = cli_progress()};
    if (read_arguments(&self, argc, argv) != UL_OK)
        return cli_complain("%s (see ullage replay --help)", ul_last_error());
    if (self.help) {
        fputs(HELP, stdout);
        return EXIT_FINE;
    }
    if (self.conf && self.options.settings.memory_fraction < 1 && !self.options.capacity)
        return cli_complain("--conf has a per_process_memory_fraction, so give the whole device's "
                            "size as --capacity");
    ul_check_streams(false); /* A history has no uses to check. */
    ul_snapshot snapshot;
    ul_timeline timeline = {0};
    ul_status status = ul_snapshot_read(self.path, self.options.progress, &snapshot);
    if (status == UL_OK)
        status = ul_timeline_build(&snapshot, self.device, &timeline);
    int result = status == UL_OK ? replay_and_print(&self, &timeline)
                                 : cli_complain("%s %s", name_of(&self), ul_last_error());
    if (status == UL_ERR_FORMAT)
        fputs(CLI_HOW_TO_RECORD, stderr);
    ul_timeline_clear(&timeline);
    ul_snapshot_clear(&snapshot);
    return result;
}
