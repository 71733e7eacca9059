/* NumPy's allocation handler (NEP 49). */
#include "binding.h"

#define SET_HANDLER_SLOT 304

static ul_allocator *allocator;
static ul_stream *stream;

static bool start(void)
{
    ul_device *host;
    return stream ||
           (CALL(ul_device_get("host", &host)) && CALL(ul_device_allocator(host, &allocator)) &&
            CALL(ul_stream_create(host, &stream)));
}

#define HEADER 64

static void *take(void *context, size_t size)
{
    void *block;
    if (ul_alloc(allocator, size + HEADER, stream, &block) != UL_OK)
        return NULL;
    *(size_t *)block = size;
    return (char *)block + HEADER;
}

static void *take_zeros(void *context, size_t count, size_t each)
{
    void *block = take(context, count * each);
    return block ? memset(block, 0, count * each) : NULL;
}

static void give(void *context, void *block, size_t size)
{
    if (block)
        ul_free(allocator, (char *)block - HEADER, stream);
}

static void *resize(void *context, void *old, size_t size)
{
    void *block = take(context, size);
    if (block && old) {
        size_t before = *(size_t *)((char *)old - HEADER);
        memcpy(block, old, before < size ? before : size);
        give(context, old, before);
    }
    return block;
}

static struct {
    char name[127];
    uint8_t version;
    void *context;
    void *(*malloc)(void *, size_t);
    void *(*calloc)(void *, size_t, size_t);
    void *(*realloc)(void *, void *, size_t);
    void (*free)(void *, void *, size_t);
} handler = {"ullage", 1, NULL, take, take_zeros, resize, give};

FUNCTION(numpy_install)
{
    PyObject *api, *(*set_handler)(PyObject *);
    void **table = PyArg_ParseTuple(arguments, "O", &api) ? PyCapsule_GetPointer(api, NULL) : NULL;
    PyObject *capsule = table && start() ? PyCapsule_New(&handler, "mem_handler", NULL) : NULL;
    if (!capsule)
        return NULL;
    memcpy(&set_handler, &table[SET_HANDLER_SLOT], sizeof set_handler);
    PyObject *former = set_handler(capsule);
    Py_DECREF(capsule);
    return former;
}

FUNCTION(hook_stream)
{
    return start() ? PyLong_FromVoidPtr(stream) : NULL;
}

PyMethodDef numpy_functions[] = {ENTRY(numpy_install), ENTRY(hook_stream), {0}};
