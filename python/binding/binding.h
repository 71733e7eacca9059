/* ullage._core: the public C API, as functions of Python's limited API. Pointers cross as
 * integers, and None is NULL; ullage's Python modules give them their types. */
#ifndef UL_BINDING_H
#define UL_BINDING_H

#include <Python.h>

#include "ullage/ullage.h"

/* ---- calls.c ---- */

/* Makes a library call. The GIL is given up only if the call is about to wait, because taking it
 * back may cost a whole switch interval. Yields false, with an exception set, if the call failed.
 */
#define CALL(call) (call_begin() && call_end(call))

/* The same, for a call whose failure nobody can be told of. No exception is touched. */
#define CALL_QUIETLY(call) (call_arm(), (void)(call), call_disarm())

bool call_begin(void);
bool call_end(ul_status status);
void call_arm(void);
void call_disarm(void);

/* Whether this thread is running a function for a stream, and so must not call the library. */
bool call_is_forbidden(void);
void call_forbid(bool forbidden);

/* Adds the exceptions, and sets the library's hook. */
bool calls_start(PyObject *module);

/* For PyArg_ParseTuple(): `POINTER` in the format goes with `INTO(variable)`. */
int to_pointer(PyObject *number, void *out);
#define POINTER "O&"
#define INTO(variable) to_pointer, (void *)&(variable)

/* ---- handles.c ---- */

typedef void handle_end(void *pointer, void *owner);

/* An object that calls `end` when it dies, with the GIL and where the library may be called. If it
 * cannot be made, `end` is called at once. */
PyObject *handle_new(handle_end *end, void *pointer, void *owner);

bool handles_start(PyObject *module);

/* ---- later.c ---- */

/* Has `end` called soon, on a thread that may. Needs no GIL. */
void later_add(handle_end *end, void *pointer, void *owner);

/* Does what is due. Needs the GIL. */
void later_run(void);

/* Takes the GIL on any thread; false if the interpreter is ending. */
bool interpreter_enter(PyGILState_STATE *state);
void interpreter_leave(PyGILState_STATE state);
bool interpreter_is_ending(void);

/* The same without the GIL: they only keep the interpreter from ending. */
bool interpreter_hold(void);
void interpreter_let_go(void);

/* ---- checker.c ---- */

/* These go around a call that may make a stream mistake: the first tells the checker the caller's
 * line, and the second delivers the reports. Neither touches an exception. It returns `result`. */
void mistakes_expect(void);
bool mistakes_deliver(bool result);
#define CHECKED_CALL(call) (mistakes_expect(), mistakes_deliver(CALL(call)))

/* ---- The functions, by file ---- */

#define FUNCTION(name) static PyObject *name(PyObject *module, PyObject *arguments)
#define ENTRY(name)                                                                                \
    {                                                                                              \
#name, name, METH_VARARGS, NULL                                                            \
    }

extern PyMethodDef attention_functions[], checker_functions[], counter_functions[],
    device_functions[], dlpack_functions[], history_functions[], stack_functions[],
    later_functions[], memory_functions[], numpy_functions[], plan_functions[], size_functions[],
    stream_functions[];

static inline PyObject *none_if(bool succeeded)
{
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

#endif
