/* Instructions whose results hold values that they were given. */
#include "estimate/xla/assignment.h"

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
                ul_xla_index_of(self, ul_xla_value_at(self, from.step, from.node + i));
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

ul_status ul_xla_pass_operands(ul_xla_assignment *self, uint32_t step)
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

ul_status ul_xla_pass_argument(ul_xla_assignment *self, uint32_t parameter, uint32_t argument)
{
    return pass(self, (ul_xla_place){parameter, 0}, (ul_xla_place){argument, 0}, ALL);
}
