#include "device/host/bytes.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/device.h"
#include "device/host/system.h"

/* glibc takes smaller blocks from its heap, and always maps larger ones afresh. With the same two
 * lines, nothing is resident here that would not be there. */
#define SMALL (128 * UL_KIB)
#define LARGE (32 * UL_MIB)

#define LEAST_SYSTEM_PAGE (4 * UL_KIB)

typedef struct extent {
    uint64_t start, end;
} extent;

/* The whole units among the bytes. If there is none, it is empty and lies at their end. */
static extent inside(uint64_t address, uint64_t size, uint64_t unit)
{
    uint64_t start = ul_min(ul_round_up(address, unit), address + size);
    return (extent){start, ul_max(start, (address + size) / unit * unit)};
}

static bool advise(extent whole, int advice)
{
    return whole.start == whole.end ||
           !madvise(ul_pointer(whole.start), whole.end - whole.start, advice);
}

/* Reading makes nothing resident. */
static void zero_unless_zero(uint64_t start, uint64_t end)
{
    static const char ZEROS[LEAST_SYSTEM_PAGE];
    while (start < end && !memcmp(ul_pointer(start), ZEROS, ul_min(end - start, sizeof ZEROS)))
        start += sizeof ZEROS;
    if (start < end)
        memset(ul_pointer(start), 0, end - start);
}

/* At most UL_PAGE_SIZE of whole system pages. One that is not resident may have been swapped. */
static void zero_system_pages(extent whole, uint64_t unit)
{
    unsigned char resident[UL_PAGE_SIZE / LEAST_SYSTEM_PAGE];
    size_t count = (whole.end - whole.start) / unit;
    if (mincore(ul_pointer(whole.start), whole.end - whole.start, resident))
        memset(resident, 1, count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && (resident[end] & 1) == (resident[first] & 1))
            end++;
        extent run = {whole.start + first * unit, whole.start + end * unit};
        if ((resident[first] & 1) || !advise(run, MADV_DONTNEED))
            zero_unless_zero(run.start, run.end);
    }
}

static void zero_what_is_resident(uint64_t address, uint64_t size)
{
    uint64_t unit = (uint64_t)sysconf(_SC_PAGESIZE);
    extent whole = inside(address, size, unit);
    for (uint64_t start = whole.start, end; start < whole.end; start = end) {
        end = ul_min(ul_round_up(start + 1, UL_PAGE_SIZE), whole.end);
        zero_system_pages((extent){start, end}, unit);
    }
    zero_unless_zero(address, whole.start);
    zero_unless_zero(whole.end, address + size);
}

void ul_bytes_zero(uint64_t address, uint64_t size)
{
    extent whole = inside(address, size, UL_PAGE_SIZE);
    if (size < SMALL) {
        memset(ul_pointer(address), 0, size);
    } else if (size < LARGE || !advise(whole, MADV_DONTNEED)) {
        zero_what_is_resident(address, size);
    } else {
        zero_what_is_resident(address, whole.start - address);
        zero_what_is_resident(whole.end, address + size - whole.end);
    }
}

void ul_bytes_move(uint64_t to, uint64_t from, uint64_t size)
{
    for (uint64_t done = 0, part; done < size; done += part) {
        part = ul_min(UL_PAGE_SIZE - (from + done) % UL_PAGE_SIZE, size - done);
        memcpy(ul_pointer(to + done), ul_pointer(from + done), part);
        if (size >= LARGE)
            ul_bytes_discard(from + done, part);
    }
}

/* Not always: some systems take what is offered without any need, and it returns in small pages. */
void ul_bytes_offer(uint64_t address, uint64_t size, uint64_t wanted)
{
    if (size >= LARGE && ul_system_available_lately() < wanted)
        advise(inside(address, size, UL_PAGE_SIZE), MADV_FREE);
}

void ul_bytes_discard(uint64_t address, uint64_t size)
{
    advise(inside(address, size, UL_PAGE_SIZE), MADV_DONTNEED);
}
