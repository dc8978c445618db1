#include "analysis/memory/migration.h"

/* QEMU reads the log once as soon as it has turned it on. Other VMMs first send all of the RAM. */
#define SETUP_NS (500 * KS_NS_PER_MS)
/* A thread that sleeps this long is not waiting for its socket, but has finished. */
#define FINISHED_NS KS_NS_PER_S
/* QEMU's strongest throttling holds a vCPU for 990 ms at a time. */
#define LONGEST_THROTTLING_NS KS_NS_PER_S

void ks_migration_init(struct ks_migration *migration, uint64_t start_ns, int32_t tid)
{
	*migration = (struct ks_migration){ start_ns, .began_earlier = !tid, .tid = tid,
					    .round_count = 1 };
	KS_VEC_ADD(&migration->rounds)->start_ns = start_ns;
}

void ks_migration_fini(struct ks_migration *migration)
{
	free(migration->rounds.items);
}

struct ks_round ks_migration_sum(const struct ks_migration *migration)
{
	struct ks_round sum = { .start_ns = migration->start_ns };

	KS_VEC_FOR_EACH(round, &migration->rounds) {
		ks_fault_tally_add(&sum.faults, round->faults);
		sum.held_ns += round->held_ns;
	}
	return sum;
}

void ks_migration_read_log(struct ks_migration *migration, int32_t tid, uint64_t now_ns,
			   uint64_t stopped_ns)
{
	bool is_setup = !migration->log_reads++ && !migration->began_earlier &&
			now_ns - migration->start_ns < SETUP_NS;

	migration->tid = migration->tid ?: tid;
	migration->round_count += !is_setup;
	if (!is_setup && migration->rounds.len < KS_MAX_ROUNDS)
		KS_VEC_ADD(&migration->rounds)->start_ns = now_ns;
	if (stopped_ns > migration->start_ns && !migration->stop.start_ns)
		migration->stop = (struct ks_final_stop){ stopped_ns, .tid = tid };
}

void ks_migration_thread_wakes(struct ks_migration *migration, uint64_t now_ns)
{
	struct ks_final_stop *stop = &migration->stop;

	if (stop->slept_ns && now_ns >= stop->slept_ns + FINISHED_NS)
		stop->end_ns = stop->slept_ns;
	stop->slept_ns = 0;
}

void ks_migration_vcpu_runs(struct ks_migration *migration, uint64_t now_ns)
{
	ks_migration_thread_wakes(migration, now_ns);
	if (!migration->stop.end_ns)
		migration->stop = (struct ks_final_stop){ 0 };
}

void ks_migration_finish(struct ks_migration *migration, uint64_t now_ns)
{
	ks_migration_thread_wakes(migration, now_ns);
	if (!migration->stop.end_ns && now_ns < migration->stop.start_ns + LONGEST_THROTTLING_NS)
		migration->stop = (struct ks_final_stop){ 0 };
}
