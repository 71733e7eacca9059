/* The headline, the paragraph under it, and the finding that is the cause. */
#include "explain/inquiry/inquiry.h"

static const char *at(ul_inquiry *self, uint32_t site)
{
    return ul_say_at(self->out, " at ", site);
}

/* "parameters 12.55 GiB, activations 9.20 GiB and gradients 1.00 GiB". */
static const char *say_roles(ul_explanation *out)
{
    const uint64_t *roles = out->moment.roles;
    ul_role order[UL_ROLE_COUNT];
    size_t count = 0;
    for (ul_role role = 0; role < UL_ROLE_COUNT; role++) {
        if (roles[role] <= out->moment.parts[UL_PART_IN_USE] / 20)
            continue;
        size_t place = count++;
        for (; place && roles[order[place - 1]] < roles[role]; place--)
            order[place] = order[place - 1];
        order[place] = role;
    }
    const char *text = "";
    for (size_t i = 0; i < count; i++)
        text = ul_say(out, "%s%s%s of %s", text,
                      !i              ? ""
                      : i + 1 < count ? ", "
                                      : " and ",
                      UL_SIZE(roles[order[i]]), ul_role_label(order[i]));
    return count ? text : "nothing";
}

static const char *say_caller(ul_inquiry *self, uint32_t site, uint32_t caller)
{
    return caller && caller != site
               ? ul_say(self->out, " (called from %s)", ul_say_site(self->out, caller))
               : "";
}

static ul_finding make(ul_cause cause, const char *text, uint64_t bytes, uint32_t site)
{
    return (ul_finding){ul_cause_name(cause), text, bytes, site};
}

ul_finding ul_leak_finding(ul_inquiry *self)
{
    ul_explanation *out = self->out;
    const ul_growth *growth = &out->growth;
    const char *outlook = "";
    if (growth->full_at && !out->failed)
        outlook = ul_say(out, " At this rate memory runs out at about step %s.",
                         ul_count_text(growth->full_at).text);
    else if (!out->failed)
        outlook = " Give --capacity to learn at which step memory will run out.";

    const char *text =
        ul_say(out, "Each step keeps another %s%s%s%s and never frees it: %s so far.%s",
               UL_SIZE(growth->per_step), self->leaks_graph ? " of activations" : "",
               ul_say_at(out, " made at ", growth->site),
               say_caller(self, growth->site, self->leak_caller), UL_SIZE(growth->bytes), outlook);
    return make(UL_CAUSE_LEAK, text, growth->bytes, growth->site);
}

ul_finding ul_unused_finding(ul_inquiry *self)
{
    const ul_unused *unused = &self->unused;
    const char *text =
        ul_say(self->out, "The model call%s holds %s of activations for a backward pass, but %s.",
               at(self, unused->site), UL_SIZE(unused->bytes),
               unused->is_proven
                   ? "its results are dropped without one"
                   : "none has ever followed it, so this looks like evaluation with gradients on. If one was to follow, the job is simply too large");
    return make(UL_CAUSE_UNUSED_ACTIVATIONS, text, unused->bytes, unused->site);
}

static const ul_pin *worst_pin(const ul_inquiry *self, ul_part part)
{
    const ul_moment *moment = &self->out->moment;
    for (size_t i = 0; i < moment->pins.count; i++)
        if (moment->pins.items[i].part == part)
            return &moment->pins.items[i];
    return NULL;
}

/* Sets *site to that of the block that pins the worst segment. */
static const char *say_pin(ul_inquiry *self, ul_part part, uint32_t *site)
{
    ul_explanation *out = self->out;
    const ul_pin *pin = worst_pin(self, part);
    if (!pin)
        return "";
    const ul_life *life = &out->lives.items[pin->life];
    *site = life->site;
    return ul_say(out, " A segment of %s, with %s free, is pinned by a block of %s%s%s.",
                  UL_SIZE(pin->size), UL_SIZE(pin->free), UL_SIZE(life->size),
                  ul_say_at(out, " from ", life->site),
                  pin->blocks > 1 ? ul_say(out, " and %zu more", pin->blocks - 1) : "");
}

ul_finding ul_split_finding(ul_inquiry *self)
{
    ul_explanation *out = self->out;
    const ul_moment *moment = &out->moment;
    uint64_t split = moment->parts[UL_PART_SPLIT], rounding = moment->parts[UL_PART_ROUNDING];
    uint64_t other = moment->parts[UL_PART_ELSEWHERE] - self->other_stream - self->other_pool;
    uint32_t site = moment->site;
    const char *text;
    if (!self->has_layout)
        text =
            ul_say(out, "%s is cached, but the file does not show in what pieces.", UL_SIZE(split));
    else if (rounding > ul_max(split, other))
        text = ul_say(out, "%s is lost to the rounding of blocks.", UL_SIZE(split = rounding));
    else if (other > split)
        text = ul_say(out, "%s is free in segments that serve only requests %s 1 MiB.",
                      UL_SIZE(split = other), moment->request > UL_SMALL_SIZE ? "up to" : "over");
    else
        text = ul_say(out, "%s is free within split segments, in pieces of at most %s.%s",
                      UL_SIZE(split), UL_SIZE(moment->largest_free),
                      say_pin(self, UL_PART_SPLIT, &site));
    if (out->cause == UL_CAUSE_FRAGMENTATION && moment->kind == UL_MOMENT_FAILURE)
        text = ul_say(out, "In all %s was unused, but not in one piece. %s",
                      UL_SIZE(out->usable - moment->parts[UL_PART_IN_USE]), text);
    return make(UL_CAUSE_FRAGMENTATION, text, split, site);
}

static ul_finding waiting_finding(ul_inquiry *self)
{
    const ul_moment *moment = &self->out->moment;
    ul_life largest = {0};
    for (size_t i = 0; i < self->out->lives.count; i++) {
        const ul_life *life = &self->out->lives.items[i];
        if (life->freed <= moment->event && moment->event < life->idle && life->size > largest.size)
            largest = *life;
    }
    uint64_t bytes = moment->parts[UL_PART_WAITING];
    const char *text = ul_say(self->out,
                              "%s is freed but waits for another stream, after record_stream(). "
                              "The largest block is %s%s.",
                              UL_SIZE(bytes), UL_SIZE(largest.size),
                              ul_say_at(self->out, ", from ", largest.site));
    return make(UL_CAUSE_STREAM_CACHE, text, bytes, largest.site);
}

ul_finding ul_stream_finding(ul_inquiry *self)
{
    uint64_t bytes = self->other_stream + self->other_pool;
    uint32_t site = 0;
    if (self->out->moment.parts[UL_PART_WAITING] > bytes)
        return waiting_finding(self);
    const char *text =
        ul_say(self->out, "%s is cached %s.%s", UL_SIZE(bytes),
               self->other_pool > self->other_stream
                   ? "in a separate pool, such as a CUDA graph's, which serves no other request"
                   : "for another stream, and PyTorch never lends one stream's cache to another",
               say_pin(self, UL_PART_ELSEWHERE, &site));
    return make(UL_CAUSE_STREAM_CACHE, text, bytes, site);
}

static ul_finding large_finding(ul_inquiry *self)
{
    ul_explanation *out = self->out;
    const ul_life *life = self->giant != SIZE_MAX ? &out->lives.items[self->giant] : NULL;
    uint64_t bytes = life ? life->requested : out->moment.request;
    uint32_t site = life ? life->site : out->moment.site;
    uint32_t inner = life ? ul_call_of(self, life)->inner : out->moment.inner;
    const char *share = bytes > out->usable
                            ? "more than all"
                            : ul_say(out, "%.0f%%", 100 * (double)bytes / (double)out->usable);
    const char *text = ul_say(
        out, "One tensor of %s, %s%s%s, %s %s of the %s that PyTorch could have.", UL_SIZE(bytes),
        life ? "made" : "asked for", at(self, site), ul_say_at(out, " by way of ", inner),
        life ? "takes" : "would take", share, UL_SIZE(out->usable));
    return make(UL_CAUSE_LARGE_ALLOCATION, text, bytes, site);
}

static ul_finding shortage_finding(ul_inquiry *self)
{
    ul_explanation *out = self->out;
    const ul_moment *moment = &out->moment;
    const char *need = "";
    if (self->step_need > out->usable + ul_deficit(self) + out->usable / 100)
        need = ul_say(out, " Going by the step before, this one needs about %s.",
                      UL_SIZE(self->step_need));
    const char *text = ul_say(out, "Live tensors take %s of the %s that PyTorch %s have: %s.%s",
                              UL_SIZE(moment->parts[UL_PART_IN_USE]), UL_SIZE(out->usable),
                              out->over_capacity ? "would" : "could", say_roles(out), need);
    uint32_t site = moment->holders.count ? moment->holders.items->site : 0;
    return make(UL_CAUSE_SHORTAGE, text, moment->parts[UL_PART_IN_USE], site ? site : moment->site);
}

static ul_finding limit_finding(ul_inquiry *self)
{
    const ul_moment *moment = &self->out->moment;
    const char *text =
        ul_say(self->out,
               "The device had room for it, so something held the process to the %s that it had "
               "reserved: %s.",
               UL_SIZE(moment->reserved),
               self->out->snapshot->settings.memory_fraction < 1
                   ? "the per_process_memory_fraction in its settings"
                   : "most likely torch.cuda.set_per_process_memory_fraction(), or a quota on a "
                     "shared GPU");
    return make(UL_CAUSE_LIMIT, text, moment->parts[UL_PART_FREE], moment->site);
}

static ul_finding outside_finding(ul_inquiry *self)
{
    uint64_t taken = ul_taken_outside(self);
    const char *text =
        ul_say(self->out,
               "%s %s outside PyTorch's allocator: by another process, or by a library that "
               "allocates for itself.",
               UL_SIZE(taken),
               self->out->moment.knows_outside ? "of the device is held"
                                               : "that the job once had is now held");
    return make(UL_CAUSE_OUTSIDE_ALLOCATOR, text, taken, 0);
}

static const struct {
    ul_finding (*find)(ul_inquiry *self);
    const char *headline;
    bool names_site;
} CAUSES[UL_CAUSE_COUNT] = {
    [UL_CAUSE_SHORTAGE] = {shortage_finding, "the job needs more than the device has"},
    [UL_CAUSE_FRAGMENTATION] = {ul_split_finding, "there is enough memory, but it is fragmented"},
    [UL_CAUSE_LEAK] = {ul_leak_finding, "a leak", true},
    [UL_CAUSE_LARGE_ALLOCATION] = {large_finding, "one very large tensor", true},
    [UL_CAUSE_UNUSED_ACTIVATIONS] = {ul_unused_finding, "a forward pass without torch.no_grad()",
                                     true},
    [UL_CAUSE_STREAM_CACHE] = {ul_stream_finding,
                               "the free memory belongs to another stream or pool"},
    [UL_CAUSE_LIMIT] = {limit_finding, "the process met a limit, not the end of the device"},
    [UL_CAUSE_OUTSIDE_ALLOCATOR] = {outside_finding, "something outside PyTorch holds the device"},
    [UL_CAUSE_UNKNOWN] = {NULL, "the file does not show why"},
};

static const char *say_when(ul_inquiry *self)
{
    ul_explanation *out = self->out;
    size_t step = out->moment.step;
    if (!step)
        return "";
    if (step > out->steps.count &&
        (!out->failed || (self->unused.bytes && step == self->training_steps + 1)))
        return ul_say(out, " after step %s", ul_count_text(step - 1).text);
    return ul_say(out, " in step %s", ul_count_text(step).text);
}

static const char *say_situation(ul_inquiry *self)
{
    ul_explanation *out = self->out;
    const ul_moment *moment = &out->moment;
    ul_size_string in_use = ul_size_text(moment->parts[UL_PART_IN_USE]);
    if (moment->kind == UL_MOMENT_DUMP)
        return ul_say(out, "At the dump, tensors took %s of the %s reserved: %s.", in_use.text,
                      UL_SIZE(moment->reserved), say_roles(out));
    if (moment->kind == UL_MOMENT_PEAK)
        return ul_say(out, "Tensors peaked at %s%s%s%s.%s", UL_SIZE(out->peak_requested),
                      say_when(self), ul_say_at(out, ", at ", moment->site),
                      out->cause == UL_CAUSE_NONE ? ul_say(out, ": %s", say_roles(out)) : "",
                      out->peak_reserved
                          ? ul_say(out, " The most reserved was %s.", UL_SIZE(out->peak_reserved))
                          : "");
    return ul_say(out, "A request for %s failed%s%s%s, with %s in use%s.", UL_SIZE(moment->request),
                  at(self, moment->site),
                  say_caller(self, moment->site, self->calls[moment->stack].caller), say_when(self),
                  in_use.text,
                  moment->knows_free ? ul_say(out, " and %s free on the device",
                                              UL_SIZE(moment->parts[UL_PART_FREE]))
                                     : "");
}

static const char *say_outcome(ul_inquiry *self)
{
    ul_explanation *out = self->out;
    if (out->moment.kind == UL_MOMENT_FAILURE)
        return out->failed ? "Out of memory" : "Out of memory, though the job went on";
    if (out->over_capacity)
        return ul_say(out, "It would not fit in %s", UL_SIZE(out->options.capacity));
    return "Not out of memory yet";
}

void ul_word_verdict(ul_inquiry *self)
{
    ul_explanation *out = self->out;
    out->verdict = say_situation(self);
    ul_finding first = {0};
    if (CAUSES[out->cause].find) {
        first = CAUSES[out->cause].find(self);
        ul_add_finding(out, first);
        out->verdict = ul_say(out, "%s %s", out->verdict, first.text);
    }
    if (out->cause == UL_CAUSE_NONE)
        out->headline =
            out->over_budget ? "" : "The job did not run out of memory, and shows no leak.";
    else if (!self->events && !out->over_capacity)
        out->headline =
            "This snapshot has no history, so it shows who held the memory but no cause.";
    else
        out->headline = ul_say(out, "%s: %s%s.", say_outcome(self), CAUSES[out->cause].headline,
                               CAUSES[out->cause].names_site ? at(self, first.site) : "");
    if (out->over_budget)
        out->headline = ul_say(out, "%s%sThe peak of %s is over the budget of %s.", out->headline,
                               *out->headline ? " " : "", UL_SIZE(ul_budgeted_peak(self)),
                               UL_SIZE(out->options.budget));
    else if (out->options.budget)
        out->verdict = ul_say(out, "%s The peak is within the budget of %s.", out->verdict,
                              UL_SIZE(out->options.budget));
}
