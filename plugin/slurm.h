/* What bindgen reads. */
#include <limits.h>
#include <pthread.h>
#include <stdint.h>

#include "slurm/slurm.h"
#include "slurm/slurmdb.h"
#include "slurm/spank.h"

#include "src/slurmctld/slurmctld.h"

#include "src/common/assoc_mgr.h"
#include "src/slurmctld/licenses.h"
#include "src/slurmctld/locks.h"
#include "src/slurmd/slurmd/slurmd.h"

#if __has_include("src/interfaces/gres.h")
#include "src/interfaces/gres.h"
#include "src/interfaces/priority.h"
#else
#include "src/common/gres.h"
#include "src/common/slurm_priority.h"
#endif

/* bindgen can't expand macros that call macros, and their types differ between releases. */
#define CONSTANT(type, name) static const type SPULSE_##name = name

CONSTANT(uint32_t, SLURM_VERSION_NUMBER);
CONSTANT(uint32_t, JOB_MAGIC);
CONSTANT(uint32_t, DETAILS_MAGIC);
CONSTANT(uint32_t, NODE_MAGIC);
CONSTANT(uint32_t, PART_MAGIC);
CONSTANT(uint32_t, NICE_OFFSET);
CONSTANT(uint32_t, SLURMDB_JOB_FLAG_BACKFILL);
CONSTANT(uint64_t, BACKFILL_SCHED);
CONSTANT(uint32_t, SLURMDB_FS_USE_PARENT);
CONSTANT(uint32_t, SLURMDB_ADMIN_OPERATOR);
CONSTANT(uint32_t, PRIORITY_FLAGS_FAIR_TREE);
CONSTANT(uint32_t, PART_FLAG_DEFAULT);
CONSTANT(uint32_t, PART_FLAG_HIDDEN);
CONSTANT(uint16_t, PARTITION_UP);
CONSTANT(uint16_t, PARTITION_DOWN);
CONSTANT(uint16_t, PARTITION_DRAIN);
CONSTANT(uint64_t, RESERVE_FLAG_TIME_FLOAT);
CONSTANT(uint32_t, NODE_STATE_BASE);
CONSTANT(uint32_t, NODE_STATE_MIXED);
CONSTANT(uint32_t, NODE_STATE_ALLOCATED);
CONSTANT(uint16_t, SHOW_ALL);
CONSTANT(uint16_t, SHOW_DETAIL);
CONSTANT(uint16_t, SHOW_LOCAL);
CONSTANT(uint16_t, SHOW_FUTURE);
CONSTANT(uint16_t, STAT_COMMAND_GET);
CONSTANT(uint64_t, JOB_NTASKS_SET);
CONSTANT(uint64_t, JOB_MEM_SET);
CONSTANT(uint32_t, WAIT_HELD_USER);
CONSTANT(uint32_t, FAIL_LAUNCH);
CONSTANT(uint32_t, GRES_CONF_SHARED);
CONSTANT(uint32_t, GRES_CONF_ONE_SHARING);

/* The option that lets one job take shards of several GPUs of a node. It came with 23.11, and was renamed in 25.11. */
#if SLURM_VERSION_NUMBER >= (25 << 16 | 11 << 8)
#define MULTIPLE_SHARING_GRES_PJ SELECT_MULTIPLE_SHARING_GRES_PJ
#elif !defined(MULTIPLE_SHARING_GRES_PJ)
#define MULTIPLE_SHARING_GRES_PJ 0
#endif
CONSTANT(uint16_t, MULTIPLE_SHARING_GRES_PJ);

/* A flag for the accounting agent, which says nothing about the job. Later releases reuse its bit. */
#ifndef JOB_UPDATE_DB
#define JOB_UPDATE_DB 0
#endif
CONSTANT(uint32_t, JOB_UPDATE_DB);
