/* The steps of a module, the value at each node of their results, and which share memory. */
#include "estimate/xla/assignment.h"

/* A computation's parameters are the caller's operands from this one on, or new values. */
#define NEW_PARAMETERS UL_XLA_NONE

static ul_status run(ul_xla_assignment *self, const ul_hlo_computation *computation,
                     uint32_t arguments, uint32_t *root);

static uint32_t index_of(const ul_xla_assignment *self, const ul_xla_value *value)
{
    return (uint32_t)(value - self->values.items);
}

static void join(ul_xla_assignment *self, const ul_xla_value *a, const ul_xla_value *b)
{
    uint32_t one = ul_xla_first_joined(self->values.items, index_of(self, a));
    uint32_t other = ul_xla_first_joined(self->values.items, index_of(self, b));
    self->values.items[ul_max(one, other)].buffer = (uint32_t)ul_min(one, other);
}

static ul_status define(ul_xla_assignment *self, ul_xla_place place, bool phi)
{
    const ul_xla_step *step = &self->steps.items[place.step];
    uint32_t index = (uint32_t)self->values.count;
    self->slots.items[step->slots + place.node] = index;
    return UL_PUSH(self->values, (ul_xla_value){place, place, step->shape + place.node, index,
                                                index, .phi = phi});
}

static ul_status refuse(const ul_xla_assignment *self, uint32_t step)
{
    const ul_hlo_instruction *is = self->steps.items[step].is;
    return ul_fail(UL_ERR_FORMAT, "line %u: the shapes of the %s '%.80s' do not agree", is->line,
                   ul_hlo_text(self->module, is->opcode), ul_hlo_text(self->module, is->name));
}

/* Element `index` of the tuple at a place. Its node is UL_XLA_NONE if there is none. */
static ul_xla_place element(const ul_xla_assignment *self, ul_xla_place place, uint32_t index)
{
    if (place.node == UL_XLA_NONE)
        return place;
    const ul_hlo_shape *shape = self->steps.items[place.step].shape + place.node;
    bool there = shape->tuple && index < shape->elements;
    place.node = there ? place.node + ul_hlo_child(self->module, shape, index) : UL_XLA_NONE;
    return place;
}

static bool fits(const ul_xla_assignment *self, ul_xla_place to, ul_xla_place from)
{
    return to.node != UL_XLA_NONE && from.node != UL_XLA_NONE &&
           ul_hlo_same_form(self->steps.items[to.step].shape + to.node,
                            self->steps.items[from.step].shape + from.node);
}

typedef enum passing { ALL, ARRAYS, ALL_BUT_THE_TOP } passing;

static ul_status pass(ul_xla_assignment *self, ul_xla_place to, ul_xla_place from, passing what)
{
    const ul_xla_step *step = &self->steps.items[to.step];
    if (step->is->op != UL_HLO_BITCAST && !fits(self, to, from))
        return refuse(self, to.step);
    const ul_hlo_shape *shape = step->shape + to.node;
    for (uint32_t i = 0; i < shape->nodes; i++)
        if (!shape[i].tuple || what == ALL || (what == ALL_BUT_THE_TOP && i))
            self->slots.items[step->slots + to.node + i] =
                index_of(self, ul_xla_value_at(self, from.step, from.node + i));
    return UL_OK;
}

static ul_xla_place operand_of(const ul_xla_assignment *self, uint32_t step, uint32_t index)
{
    return (ul_xla_place){ul_xla_operand(self, &self->steps.items[step], index), 0};
}

/* The first `count` operands become the elements of a tuple. */
static ul_status gather(ul_xla_assignment *self, ul_xla_place tuple, uint32_t count, passing what)
{
    for (uint32_t i = 0; i < count; i++)
        UL_TRY(pass(self, element(self, tuple, i), operand_of(self, tuple.step, i), what));
    return UL_OK;
}

/* A start's first element keeps its operands alive. A lone one need not be in a tuple. */
static ul_status hold_operands(ul_xla_assignment *self, uint32_t step, uint32_t count)
{
    ul_xla_place held = element(self, (ul_xla_place){step, 0}, 0);
    if (count && fits(self, held, operand_of(self, step, 0)))
        return pass(self, held, operand_of(self, step, 0), ARRAYS);
    return gather(self, held, count, ARRAYS);
}

static void note_end(ul_xla_assignment *self, uint32_t done, uint32_t operand)
{
    ul_xla_step *start = &self->steps.items[ul_xla_value_at(self, operand, 0)->made.step];
    start->done = done;
}

/* Fills the nodes that hold an operand's values. */
static ul_status pass_operands(ul_xla_assignment *self, uint32_t step)
{
    const ul_hlo_instruction *is = self->steps.items[step].is;
    uint32_t count = is->operands.count;
    ul_xla_place whole = {step, 0}, first = count ? operand_of(self, step, 0) : whole;
    switch (is->op) {
    case UL_HLO_TUPLE:
        return gather(self, whole, count, ALL);
    case UL_HLO_ELEMENT:
        return pass(self, whole, element(self, first, is->number), ALL);
    case UL_HLO_BITCAST:
    case UL_HLO_PASS:
        return pass(self, whole, first, ALL);
    case UL_HLO_COPY:
        return self->steps.items[step].shape->tuple ? pass(self, whole, first, ALL_BUT_THE_TOP)
                                                    : UL_OK;
    case UL_HLO_COPY_START:
        return pass(self, element(self, whole, 1), first, ALL);
    case UL_HLO_COPY_DONE:
        return pass(self, whole, element(self, first, 0), ALL);
    case UL_HLO_RECEIVE_DONE:
        return pass(self, element(self, whole, 0), element(self, first, 0), ALL);
    case UL_HLO_SEND:
    case UL_HLO_GATHER_START:
    case UL_HLO_PERMUTE_START:
        return hold_operands(self, step, count);
    case UL_HLO_ASYNC_START:
        UL_TRY(hold_operands(self, step, count - 1));
        return pass(self, element(self, whole, 1), operand_of(self, step, count - 1), ARRAYS);
    case UL_HLO_ASYNC_UPDATE:
        note_end(self, step, first.step);
        UL_TRY(pass(self, element(self, whole, 0), element(self, first, 0), ARRAYS));
        return pass(self, element(self, whole, 1), element(self, first, 1), ARRAYS);
    case UL_HLO_ASYNC_DONE:
        note_end(self, step, first.step);
        return pass(self, whole, element(self, first, 1), ARRAYS);
    default:
        return UL_OK;
    }
}

/* Every node that is still empty is a new value. */
static ul_status define_the_rest(ul_xla_assignment *self, uint32_t index, bool phi)
{
    const ul_xla_step *step = &self->steps.items[index];
    for (uint32_t node = 0; node < step->shape->nodes; node++) {
        if (self->slots.items[step->slots + node] == UL_XLA_NONE)
            UL_TRY(define(self, (ul_xla_place){index, node}, phi));
        ul_hlo_alias alias;
        if (ul_xla_in_place(self->module, step->is, node, &alias))
            join(self, ul_xla_value_at(self, index, node),
                 ul_xla_value_at(self, ul_xla_operand(self, step, alias.operand),
                                 alias.operand_node));
    }
    return UL_OK;
}

static uint32_t step_of(const ul_xla_assignment *self, uint32_t instruction)
{
    return self->scratch[instruction];
}

/* The step of a callee's only parameter, in its latest run. */
static uint32_t parameter_of(const ul_xla_assignment *self, const ul_xla_step *caller,
                             uint32_t callee)
{
    ul_hlo_list parameters = ul_hlo_callee(self->module, caller->is, callee)->parameters;
    return step_of(self, ul_hlo_item(self->module, parameters, 0));
}

/* The steps of its callees' roots follow those of its operands. */
static uint32_t root_of(const ul_xla_assignment *self, const ul_xla_step *caller, uint32_t callee)
{
    return ul_xla_operand(self, caller, caller->is->operands.count + callee);
}

/* An element that the body leaves alone is the initial value throughout. */
static ul_status close_loop(ul_xla_assignment *self, uint32_t index)
{
    ul_xla_step *loop = &self->steps.items[index];
    loop->reads_at = parameter_of(self, loop, 1);
    for (uint32_t node = 0; node < loop->shape->nodes; node++) {
        ul_xla_value *initial = ul_xla_value_at(self, ul_xla_operand(self, loop, 0), node);
        ul_xla_value *tested = ul_xla_value_at(self, parameter_of(self, loop, 0), node);
        ul_xla_value *taken = ul_xla_value_at(self, loop->reads_at, node);
        ul_xla_value *given = ul_xla_value_at(self, root_of(self, loop, 1), node);
        join(self, initial, tested);
        join(self, initial, taken);
        join(self, initial, given);
        uint32_t first = index_of(self, initial);
        if (given == taken || given == initial) {
            self->slots.items[loop->slots + node] = tested->same = taken->same = first;
            continue;
        }
        UL_TRY(define(self, (ul_xla_place){index, node}, true));
        join(self, &self->values.items[first], ul_xla_value_at(self, index, node));
    }
    return UL_OK;
}

/* A call is a conditional with one branch. */
static ul_status close_branches(ul_xla_assignment *self, uint32_t index)
{
    const ul_xla_step *step = &self->steps.items[index];
    for (uint32_t node = 0; node < step->shape->nodes; node++) {
        uint32_t first = index_of(self, ul_xla_value_at(self, root_of(self, step, 0), node));
        bool alike = true;
        for (uint32_t i = 1; i < step->is->callees.count; i++) {
            const ul_xla_value *other = ul_xla_value_at(self, root_of(self, step, i), node);
            alike &= index_of(self, other) == first;
            join(self, &self->values.items[first], other);
        }
        self->slots.items[step->slots + node] = first;
        if (!alike)
            UL_TRY(define(self, (ul_xla_place){index, node}, true));
        join(self, &self->values.items[first], ul_xla_value_at(self, index, node));
    }
    return UL_OK;
}

static ul_status list_operands(ul_xla_assignment *self, const ul_hlo_instruction *is,
                               uint32_t callees)
{
    for (uint32_t i = 0; i < is->operands.count; i++)
        UL_TRY(UL_PUSH(self->operands, step_of(self, ul_hlo_item(self->module, is->operands, i))));
    for (uint32_t i = 0; i < callees; i++)
        UL_TRY(UL_PUSH(self->operands, UL_XLA_NONE));
    return UL_OK;
}

static ul_status add_step(ul_xla_assignment *self, ul_xla_step step)
{
    uint32_t index = (uint32_t)self->steps.count;
    step.slots = (uint32_t)self->slots.count;
    step.begin = step.until = step.reads_at = index;
    step.last_user = UL_XLA_NONE;
    for (uint32_t node = 0; node < step.shape->nodes; node++)
        UL_TRY(UL_PUSH(self->slots, UL_XLA_NONE));
    for (uint32_t i = 0; i < step.is->operands.count; i++) {
        ul_xla_step *operand = &self->steps.items[ul_xla_operand(self, &step, i)];
        operand->users += operand->last_user != index;
        operand->last_user = index;
    }
    self->scratch[step.is - self->module->instructions.items] = index;
    return UL_PUSH(self->steps, step);
}

// NOLINTNEXTLINE(misc-no-recursion): the reader limits the depth.
static ul_status run_instruction(ul_xla_assignment *self, const ul_hlo_instruction *is,
                                 uint32_t arguments)
{
    uint32_t callees = ul_xla_callees_run(self->module, is);
    ul_xla_step step = {is, ul_hlo_shape_of(self->module, is),
                        .operands = (uint32_t)self->operands.count,
                        .inner = (uint32_t)self->steps.count};
    UL_TRY(list_operands(self, is, callees));
    for (uint32_t i = 0, root = 0; i < callees; i++) {
        uint32_t given = step.operands + (is->op == UL_HLO_CONDITIONAL ? i + 1 : 0);
        UL_TRY(run(self, ul_hlo_callee(self->module, is, i),
                   is->op == UL_HLO_WHILE ? NEW_PARAMETERS : given, &root));
        self->operands.items[step.operands + is->operands.count + i] = root;
    }
    uint32_t index = (uint32_t)self->steps.count;
    UL_TRY(add_step(self, step));
    if (callees && is->op == UL_HLO_CALL)
        self->steps.items[index].reads_at = 0; /* What counts is what its callee reads. */
    if (callees)
        return is->op == UL_HLO_WHILE ? close_loop(self, index) : close_branches(self, index);
    if (is->op != UL_HLO_PARAMETER) {
        UL_TRY(pass_operands(self, index));
        return define_the_rest(self, index, false);
    }
    if (arguments == NEW_PARAMETERS)
        return define_the_rest(self, index, is->computation != self->module->entry);
    ul_xla_place argument = {self->operands.items[arguments + is->number], 0};
    return pass(self, (ul_xla_place){index, 0}, argument, ALL);
}

// NOLINTNEXTLINE(misc-no-recursion)
static ul_status run(ul_xla_assignment *self, const ul_hlo_computation *computation,
                     uint32_t arguments, uint32_t *root)
{
    const ul_hlo_module *module = self->module;
    uint32_t begin = (uint32_t)self->steps.count;
    for (uint32_t i = 0; i < computation->instructions.count; i++)
        UL_TRY(run_instruction(
            self, &module->instructions.items[computation->instructions.first + i], arguments));
    for (uint32_t i = 0; i < computation->parameters.count; i++)
        self->steps.items[step_of(self, ul_hlo_item(module, computation->parameters, i))].begin =
            begin;
    *root = step_of(self, computation->root);
    self->steps.items[*root].until = (uint32_t)self->steps.count;
    return UL_OK;
}

ul_status ul_xla_follow_values(ul_xla_assignment *self)
{
    const ul_hlo_module *module = self->module;
    const ul_hlo_computation *entry = &module->computations.items[module->entry];
    UL_TRY(run(self, entry, NEW_PARAMETERS, &self->root));
    for (uint32_t i = 0; i < module->donations.count; i++) {
        ul_hlo_alias alias = module->aliases.items[module->donations.first + i];
        uint32_t parameter = step_of(self, ul_hlo_item(module, entry->parameters, alias.operand));
        ul_xla_value *donated = ul_xla_value_at(self, parameter, alias.operand_node);
        const ul_xla_value *output = ul_xla_value_at(self, self->root, alias.node);
        if (donated->shape->bytes != self->steps.items[self->root].shape[alias.node].bytes)
            return ul_fail(UL_ERR_FORMAT, "line %u: parameter %u aliases an output of another size",
                           self->steps.items[parameter].is->line, alias.operand);
        donated->donated = true;
        join(self, donated, output);
    }
    return UL_OK;
}
