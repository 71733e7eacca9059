#include "binding.h"

typedef struct handle {
    PyObject base;
    handle_end *end;
    void *pointer, *owner;
} handle;

static PyTypeObject *handle_type;

/* The collector may run on any thread, a stream's too. At exit nothing is ended: a stream may still
 * use it, and may never finish. */
static void handle_dealloc(PyObject *object)
{
    handle self = *(handle *)object;
    PyObject_Free(object);
    Py_DECREF(handle_type);
    if (interpreter_is_ending())
        return;
    if (call_is_forbidden())
        later_add(self.end, self.pointer, self.owner);
    else
        self.end(self.pointer, self.owner);
}

static PyObject *handle_pointer(PyObject *object, void *unused)
{
    return PyLong_FromVoidPtr(((handle *)object)->pointer);
}

PyObject *handle_new(handle_end *end, void *pointer, void *owner)
{
    handle *made = PyObject_New(handle, handle_type);
    if (!made) {
        end(pointer, owner);
        return NULL;
    }
    made->end = end;
    made->pointer = pointer;
    made->owner = owner;
    return &made->base;
}

bool handles_start(PyObject *module)
{
    static PyGetSetDef fields[] = {{"pointer", handle_pointer}, {0}};
    static PyType_Slot slots[] = {{Py_tp_dealloc, handle_dealloc}, {Py_tp_getset, fields}, {0}};
    static PyType_Spec spec = {"ullage._core.Handle", sizeof(handle), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return handle_type && !PyModule_AddType(module, handle_type);
}
