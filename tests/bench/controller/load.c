/*
 * Puts load on a controller through libslurm, many times faster than sbatch can.
 *
 *   load fill  COUNT FIRST_UID USERS   submits jobs that wait
 *   load cycle COUNT FIRST_UID USERS   submits each job, and cancels it
 *   load churn COUNT FIRST_UID USERS   the same, five a second, with one in ten left to run
 */
#include <slurm/slurm.h>
#include <slurm/slurm_errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define GID 100

#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 0)
#define ID_OF(answer) ((answer).step_id)
#elif SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
#define ID_OF(answer) ((answer).step_id.job_id)
#else
#define ID_OF(answer) ((answer).job_id)
#endif

static void check(int failed, const char *what)
{
	if (failed) {
		slurm_perror(what);
		exit(1);
	}
}

/* A batch job is cancelled at once, unless it runs. */
static void submit(int number, uid_t uid, int runs, int batch)
{
	char name[32], partition[16], *environment[] = { "PATH=/bin" };
	job_desc_msg_t job;
	submit_response_msg_t *answer;

	snprintf(name, sizeof name, "simulation-%d", number);
	snprintf(partition, sizeof partition, runs ? "live" : "queue%u", 1 + (uid + number / 25) % 4);
	slurm_init_job_desc_msg(&job);
	job.name = name;
	job.partition = partition;
	job.user_id = uid;
	job.group_id = GID;
	job.work_dir = "/";
	job.std_out = "/dev/null";
	job.min_cpus = job.num_tasks = 1 << number % 4;
	job.time_limit = 30 << number % 6;
	if (!runs && number % 10 == 1)
		job.priority = 0;
	if (!runs && number % 10 == 2)
		job.begin_time = time(NULL) + 86400;

	/* A request for an allocation makes the same record, but no files, which halves its cost. */
	if (!batch) {
		resource_allocation_response_msg_t *allocation;
		job.alloc_node = "login1";
		check(slurm_allocate_resources(&job, &allocation), "allocate");
		slurm_free_resource_allocation_response_msg(allocation);
		return;
	}
	job.script = "#!/bin/sh\nsleep 2\n";
	job.environment = environment;
	job.env_size = 1;
	check(slurm_submit_batch_job(&job, &answer), "submit");
	if (!runs)
		check(slurm_kill_job(ID_OF(*answer), SIGKILL, 0), "cancel");
	slurm_free_submit_response_response_msg(answer);
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	int fill = !strcmp(argv[1], "fill"), churn = !strcmp(argv[1], "churn");
	long count = atol(argv[2]), first_uid = atol(argv[3]), users = atol(argv[4]);

	slurm_init(NULL);
	check(setegid(GID), "setegid");
	for (long number = 0; number < count; number++) {
		/* Each user submits a run of jobs. MUNGE vouches for the effective uid. */
		uid_t uid = first_uid + number * users / count;
		check(seteuid(0) || seteuid(uid), "seteuid");
		submit(number, uid, churn && number % 10 == 0, !fill);
		if (churn)
			usleep(200000);
	}
	return 0;
}
