/* Which stays lie in the caller's memory: arguments, outputs, and what aliases or inherits them. */
#ifndef UL_PLAN_OWNERS_H
#define UL_PLAN_OWNERS_H

#include "plan/schedule.h"

/* Sets every stay's owner, and every stat but the temp sizes. *unused is a donated argument that
 * nothing could take, or 0. */
ul_status ul_owners_assign(ul_schedule *schedule, ul_compiled_stats *stats, ul_tensor *unused);

#endif
