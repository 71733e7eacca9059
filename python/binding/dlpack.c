/* DLPack capsules, in the form before version 1.0 and in the versioned one. */
#include "binding.h"

#define MAX_RANK 64

typedef struct tensor {
    void *data;
    int32_t device_type, device_index, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} tensor;

typedef struct plain_tensor {
    tensor tensor;
    void *context;
    void (*deleter)(struct plain_tensor *);
} plain_tensor;

typedef struct versioned_tensor {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct versioned_tensor *);
    uint64_t flags;
    tensor tensor;
} versioned_tensor;

static const char *const FRESH[] = {"dltensor", "dltensor_versioned"};
static const char *const USED[] = {"used_dltensor", "used_dltensor_versioned"};

/* Another library's deleter may run Python code, so an exception in flight is put aside. */
static void call_deleter(void *managed, void *versioned)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (versioned && ((versioned_tensor *)managed)->deleter)
        ((versioned_tensor *)managed)->deleter(managed);
    else if (!versioned && ((plain_tensor *)managed)->deleter)
        ((plain_tensor *)managed)->deleter(managed);
    PyErr_Restore(type, value, traceback);
}

/* ---- Lending ---- */

typedef struct loan {
    union {
        plain_tensor plain;
        versioned_tensor versioned;
    };
    PyObject *owner;
    int64_t numbers[]; /* The shape, then the strides. */
} loan;

static void end_loan(loan *ended)
{
    PyGILState_STATE state;
    if (interpreter_enter(&state)) {
        Py_DECREF(ended->owner);
        interpreter_leave(state);
    }
    free(ended);
}

static void delete_plain(plain_tensor *managed)
{
    end_loan(managed->context);
}

static void delete_versioned(versioned_tensor *managed)
{
    end_loan(managed->context);
}

static void end_unless_taken(PyObject *capsule)
{
    for (size_t versioned = 0; versioned < 2; versioned++)
        if (PyCapsule_IsValid(capsule, FRESH[versioned]))
            end_loan(PyCapsule_GetPointer(capsule, FRESH[versioned]));
}

FUNCTION(lend)
{
    PyObject *owner, *numbers;
    tensor lent = {.lanes = 1};
    int versioned;
    unsigned long long flags;
    if (!PyArg_ParseTuple(arguments, "O" POINTER "(ii)(bb)O!pK", &owner, INTO(lent.data),
                          &lent.device_type, &lent.device_index, &lent.code, &lent.bits,
                          &PyTuple_Type, &numbers, &versioned, &flags))
        return NULL;
    Py_ssize_t count = PyTuple_Size(numbers);
    loan *made = malloc(sizeof *made + (size_t)count * sizeof(int64_t));
    if (!made)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        made->numbers[i] = PyLong_AsLongLong(PyTuple_GetItem(numbers, i));
    lent.rank = (int32_t)(count / 2);
    lent.shape = made->numbers;
    lent.strides = made->numbers + lent.rank;
    if (versioned)
        made->versioned = (versioned_tensor){1, 0, made, delete_versioned, flags, lent};
    else
        made->plain = (plain_tensor){lent, made, delete_plain};
    made->owner = Py_NewRef(owner);
    PyObject *capsule =
        PyErr_Occurred() ? NULL : PyCapsule_New(made, FRESH[versioned], end_unless_taken);
    if (!capsule)
        end_loan(made);
    return capsule;
}

/* ---- Borrowing ---- */

static PyObject *tuple_of(const int64_t *numbers, int32_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number))
            Py_CLEAR(tuple);
    }
    return tuple;
}

FUNCTION(borrow)
{
    PyObject *capsule;
    if (!PyArg_ParseTuple(arguments, "O", &capsule))
        return NULL;
    bool versioned = PyCapsule_IsValid(capsule, FRESH[true]);
    if (!PyCapsule_IsValid(capsule, FRESH[versioned]))
        return PyErr_Format(PyExc_TypeError,
                            "expected an object with __dlpack__, or a DLPack "
                            "capsule that has not been used, not %.80R",
                            capsule);
    void *managed = PyCapsule_GetPointer(capsule, FRESH[versioned]);
    if (!managed)
        return NULL;
    const versioned_tensor *newer = versioned ? managed : NULL;
    if (newer && newer->major != 1)
        return PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", newer->major);
    const tensor *given = newer ? &newer->tensor : &((plain_tensor *)managed)->tensor;
    if (given->rank < 0 || given->rank > MAX_RANK)
        return PyErr_Format(PyExc_BufferError, "the tensor has %d dimensions", given->rank);

    PyCapsule_SetName(capsule, USED[versioned]);
    PyObject *keeper = handle_new(call_deleter, managed, versioned ? managed : NULL);
    if (!keeper)
        return NULL;
    return Py_BuildValue("NK(ii)(BBH)NNK", keeper,
                         (unsigned long long)(uintptr_t)given->data + given->byte_offset,
                         given->device_type, given->device_index, given->code, given->bits,
                         given->lanes, tuple_of(given->shape, given->rank),
                         given->strides ? tuple_of(given->strides, given->rank) : none_if(true),
                         (unsigned long long)(newer ? newer->flags : 0));
}

PyMethodDef dlpack_functions[] = {ENTRY(lend), ENTRY(borrow), {0}};
