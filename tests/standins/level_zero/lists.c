/* Immediate command lists and events. Real lists promise no order without a barrier, so here two
 * commands with none between them are a misuse. */
#include "standin.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
struct _ze_command_list_handle_t {
    machine_queue queue;
    bool unfenced;
};

struct _ze_event_pool_handle_t {
    int type, device;
    uint32_t count;
    bool taken[];
};

struct _ze_event_handle_t {
    int type, device;
    machine_flag flag;
    bool promised; /* It is signalled, or something will signal it. */
};
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

ze_result_t zeCommandListCreateImmediate(ze_context_handle_t hContext, ze_device_handle_t hDevice,
                                         const ze_command_queue_desc_t *altdesc,
                                         ze_command_list_handle_t *phCommandList)
{
    ENTER();
    REQUIRE(serves(hContext, hDevice) && IS_PLAIN(altdesc, COMMAND_QUEUE_DESC), INVALID);
    REQUIRE(altdesc->ordinal == COMPUTE_GROUP && !altdesc->index && !altdesc->flags &&
                altdesc->mode == ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS && !altdesc->priority,
            INVALID);
    *phCommandList = machine_new(sizeof **phCommandList);
    machine_queue_start(&(*phCommandList)->queue, LIST, hDevice->index);
    return ZE_RESULT_SUCCESS;
}

static bool is_event_of(ze_event_handle_t event, ze_command_list_handle_t list)
{
    return machine_is(event, EVENT) && event->device == list->queue.device;
}

static ze_result_t append(ze_command_list_handle_t list, machine_command command,
                          ze_event_handle_t signal, uint32_t count, ze_event_handle_t *awaited)
{
    REQUIRE(count <= 1 && (!count || is_event_of(*awaited, list)), INVALID);
    REQUIRE(!signal || (is_event_of(signal, list) && !signal->promised),
            ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT);
    REQUIRE(!command.size || !list->unfenced, INVALID);
    list->unfenced = command.size || (count && list->unfenced);
    command.awaited = count ? &(*awaited)->flag : NULL;
    command.raised = signal ? &signal->flag : NULL;
    if (signal)
        signal->promised = true;
    machine_submit(&list->queue, command);
    return ZE_RESULT_SUCCESS;
}

static bool can_reach(ze_command_list_handle_t list, const void *pointer, size_t size)
{
    uint64_t address = (uintptr_t)pointer;
    return machine_is(list, LIST) && address &&
           (!machine_is_device_address(address) || machine_owns(list->queue.device, address, size));
}

ze_result_t zeCommandListAppendBarrier(ze_command_list_handle_t hCommandList,
                                       ze_event_handle_t hSignalEvent, uint32_t numWaitEvents,
                                       ze_event_handle_t *phWaitEvents)
{
    ENTER();
    REQUIRE(machine_is(hCommandList, LIST), ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
    return append(hCommandList, (machine_command){0}, hSignalEvent, numWaitEvents, phWaitEvents);
}

ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t hCommandList, void *dstptr,
                                          const void *srcptr, size_t size,
                                          ze_event_handle_t hSignalEvent, uint32_t numWaitEvents,
                                          ze_event_handle_t *phWaitEvents)
{
    ENTER();
    REQUIRE(can_reach(hCommandList, dstptr, size) && can_reach(hCommandList, srcptr, size),
            INVALID);
    machine_command copy = {.to = (uintptr_t)dstptr, .from = (uintptr_t)srcptr, .size = size};
    /* Intel's driver makes a small copy to ordinary memory itself, once the list is idle. */
    if (size <= UL_KIB && !machine_is_device_address(copy.to) &&
        !machine_owns(MACHINE_HOST, copy.to, size))
        machine_finish(&hCommandList->queue, true);
    return append(hCommandList, copy, hSignalEvent, numWaitEvents, phWaitEvents);
}

ze_result_t zeCommandListAppendMemoryFill(ze_command_list_handle_t hCommandList, void *ptr,
                                          const void *pattern, size_t pattern_size, size_t size,
                                          ze_event_handle_t hSignalEvent, uint32_t numWaitEvents,
                                          ze_event_handle_t *phWaitEvents)
{
    ENTER();
    REQUIRE(can_reach(hCommandList, ptr, size) && pattern_size == 1, INVALID);
    machine_command fill = {.to = (uintptr_t)ptr, .size = size, .byte = *(const uint8_t *)pattern};
    return append(hCommandList, fill, hSignalEvent, numWaitEvents, phWaitEvents);
}

ze_result_t zeEventPoolCreate(ze_context_handle_t hContext, const ze_event_pool_desc_t *desc,
                              uint32_t numDevices, ze_device_handle_t *phDevices,
                              ze_event_pool_handle_t *phEventPool)
{
    ENTER();
    REQUIRE(numDevices == 1 && serves(hContext, *phDevices) && IS_PLAIN(desc, EVENT_POOL_DESC) &&
                desc->flags == ZE_EVENT_POOL_FLAG_HOST_VISIBLE && desc->count,
            INVALID);
    *phEventPool = machine_new_handle(sizeof **phEventPool + desc->count, POOL);
    (*phEventPool)->device = hContext->device;
    (*phEventPool)->count = desc->count;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventCreate(ze_event_pool_handle_t hEventPool, const ze_event_desc_t *desc,
                          ze_event_handle_t *phEvent)
{
    ENTER();
    REQUIRE(machine_is(hEventPool, POOL) && IS_PLAIN(desc, EVENT_DESC) &&
                desc->signal == ZE_EVENT_SCOPE_FLAG_HOST,
            INVALID);
    REQUIRE(desc->index < hEventPool->count && !hEventPool->taken[desc->index], INVALID);
    hEventPool->taken[desc->index] = true;
    *phEvent = machine_new_handle(sizeof **phEvent, EVENT);
    (*phEvent)->device = hEventPool->device;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventHostSignal(ze_event_handle_t hEvent)
{
    ENTER();
    REQUIRE(machine_is(hEvent, EVENT) && !hEvent->promised, INVALID);
    hEvent->promised = hEvent->flag.raised = true;
    machine_wake();
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventHostReset(ze_event_handle_t hEvent)
{
    ENTER();
    REQUIRE(machine_is(hEvent, EVENT) && !hEvent->flag.commands,
            ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
    hEvent->flag = (machine_flag){0};
    hEvent->promised = false;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventHostSynchronize(ze_event_handle_t hEvent, uint64_t timeout)
{
    ENTER();
    REQUIRE(machine_is(hEvent, EVENT) && hEvent->promised && timeout == UINT64_MAX, INVALID);
    machine_finish_flag(&hEvent->flag, true);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeEventQueryStatus(ze_event_handle_t hEvent)
{
    ENTER();
    REQUIRE(machine_is(hEvent, EVENT), INVALID);
    return machine_finish_flag(&hEvent->flag, false) ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
}
