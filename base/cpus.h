#pragma once

/* How many CPUs this process may use, by its affinity and its cgroups' quotas. At least 1. */
unsigned usable_cpus(void);
