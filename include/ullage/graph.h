/* Capturing a stream's work, to launch it again and again, on a device that has `graphs`.
 *
 * A graph freezes addresses. So while it is captured, its allocator serves that stream, and any
 * that joins the capture by an event, from a private pool that lasts as long as the graph. Blocks
 * from before the capture that it uses must outlive it.
 *
 * The allocator does not notice a capture that another library begins: see framework.h.
 *
 * While any capture of ullage's goes on, the device's allocators only grow: they wait for nothing,
 * move nothing and give nothing back. ul_empty_cache() and ul_device_synchronize() fail. */
#ifndef ULLAGE_GRAPH_H
#define ULLAGE_GRAPH_H

#include "allocator.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ul_graph ul_graph;

/* From now on, work on `stream` is recorded and not run. It cannot be the default stream. */
UL_API ul_status ul_graph_begin(ul_allocator *allocator, ul_stream *stream, ul_graph **out);

/* On the thread that began it. The capture ends even on failure; the graph must then be destroyed.
 */
UL_API ul_status ul_graph_end(ul_graph *graph);

/* Whether the stream is part of a capture, whichever library began it. */
UL_API ul_status ul_stream_is_captured(ul_device *device, ul_stream *stream, bool *captured);

/* Launches of one graph run one after another, on whatever streams. */
UL_API ul_status ul_graph_launch(ul_graph *graph, ul_stream *stream);

/* Waits for its launches and releases its pool. It comes before ul_allocator_destroy(). */
UL_API void ul_graph_destroy(ul_graph *graph);

#ifdef __cplusplus
}
#endif
#endif
