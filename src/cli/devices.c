#include <getopt.h>
#include <string.h>

#include "cli/cli.h"
#include "report/devices.h"

static const char HELP[] =
    "usage: ullage devices [DEVICE...] [OPTIONS]\n"
    "\n"
    "Lists this machine's devices and their memory, and says why a back end found none.\n"
    "A DEVICE is a name such as cuda:1, or a kind such as opencl for all of that kind.\n"
    "\n"
    "  --check  also run the conformance suite, which fills each device for a moment\n"
    "  --json   print JSON\n"
    "\n"
    "Exit status: 0 fine, 1 a check failed, 2 bad usage or no such device.\n"
    "\n"
    "  ullage devices\n"
    "  ULLAGE_PLUGINS=./libmine.so ullage devices mine --check\n";

typedef struct request {
    bool check, json, help;
} request;

static ul_status read_arguments(request *self, int argc, char **argv)
{
    static const struct option OPTIONS[] = {{"check", no_argument, NULL, 'c'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, ":h", OPTIONS, NULL)) != -1;) {
        UL_TRY(cli_check_option(option, argv));
        *(option == 'c' ? &self->check : option == 'j' ? &self->json : &self->help) = true;
    }
    return UL_OK;
}

/* Each is named by a word, or by its kind; no words name all. */
static bool is_named(const ul_device *device, char *const *words)
{
    bool named = !*words;
    for (ul_device *exact; *words; words++)
        named |= !strcmp(*words, ul_device_describe(device)->kind) ||
                 (ul_device_get(*words, &exact) == UL_OK && exact == device);
    return named;
}

static ul_status survey(const request *self, char *const *words, ul_devices_report *report,
                        bool *conforms)
{
    ul_device *device, *usual;
    for (size_t i = 0; words[i]; i++)
        UL_TRY(ul_device_get(words[i], &device));
    UL_TRY(ul_device_get(NULL, &usual));
    for (size_t i = 0; (device = ul_device_at(NULL, i)); i++) {
        if (!is_named(device, words))
            continue;
        ul_device_row row = {ul_device_describe(device), device == usual, .checked = self->check};
        ul_status status = ul_device_memory_info(device, &row.available, &row.total);
        row.knows_memory = status == UL_OK;
        if (status != UL_OK && status != UL_ERR_UNSUPPORTED)
            snprintf(row.problem, sizeof row.problem, "%s", ul_last_error());
        if (self->check)
            *conforms &= ul_conformance_run(device, row.checks);
        UL_TRY(UL_PUSH(report->devices, row));
    }
    const ul_backend_report *backend;
    for (size_t i = 0; !*words && (backend = ul_backend_at(i)); i++)
        UL_TRY(UL_PUSH(report->backends, *backend));
    return UL_OK;
}

int cli_devices(int argc, char **argv)
{
    request self = {0};
    if (read_arguments(&self, argc, argv) != UL_OK)
        return cli_complain("%s (see ullage devices --help)", ul_last_error());
    if (self.help) {
        fputs(HELP, stdout);
        return EXIT_FINE;
    }
    ul_devices_report report = {0};
    bool conforms = true;
    ul_status status = survey(&self, argv + optind, &report, &conforms);
    if (status == UL_OK)
        (self.json ? ul_devices_write_json : ul_devices_write_text)(&report, stdout);
    free(report.devices.items);
    free(report.backends.items);
    return status != UL_OK ? cli_complain("%s", ul_last_error())
           : conforms      ? EXIT_FINE
                           : EXIT_VERDICT_NO;
}
