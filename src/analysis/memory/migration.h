/* migration.h - one span of dirty logging on a source: its rounds, and its final stop. */
#pragma once
#include "analysis/memory/fault_causes.h"
#include "base/vec.h"

/* The last of so many rounds takes in all later ones. */
#define KS_MAX_ROUNDS 10000

/* The time from one reading of the dirty log to the next. Its costs are sums over all vCPUs. */
struct ks_round {
	uint64_t start_ns;
	struct ks_fault_tally faults;
	uint64_t held_ns; /* asleep in the VMM, after it interrupted them */
};

struct ks_migration {
	uint64_t start_ns;
	bool began_earlier; /* than the recording */
	uint64_t end_ns;    /* when logging ended; 0 if it has not */
	uint64_t logged_bytes;
	int32_t tid; /* the thread that began it, or else first read the log; 0 if unknown */
	uint64_t log_reads, round_count;
	uint64_t chosen_log_reads;	/* those within the time that the user chose */
	KS_VEC(struct ks_round) rounds; /* one or more */

	/*
	 * The log was read while all vCPUs were stopped. Throttling can look like that too, so it
	 * is the final stop only once the reading thread has finished its work.
	 */
	struct ks_final_stop {
		uint64_t start_ns; /* 0 if there is none */
		uint64_t end_ns;   /* 0 while it lasts */
		int32_t tid;
		uint64_t slept_ns; /* when that thread fell asleep; 0 while it is awake */
	} stop;
};

void ks_migration_init(struct ks_migration *migration, uint64_t start_ns, int32_t tid);
void ks_migration_fini(struct ks_migration *migration);

/* Returns the latest round in which the guest ran. Some faults get their cause only later. */
static inline struct ks_round *ks_migration_round(const struct ks_migration *migration)
{
	struct ks_round *round = &migration->rounds.items[migration->rounds.len - 1];

	while (migration->stop.start_ns && round > migration->rounds.items &&
	       round->start_ns >= migration->stop.start_ns)
		round--;
	return round;
}

/* Only its end was seen. QEMU turns off the log of a VM that it has sent when that is resumed. */
static inline bool ks_migration_may_have_succeeded(const struct ks_migration *migration)
{
	return migration->began_earlier && !migration->log_reads;
}

/* Returns the costs of all its rounds. */
struct ks_round ks_migration_sum(const struct ks_migration *migration);

/* Returns 0 while it lasts. QEMU leaves the log on once it has sent a VM. */
static inline uint64_t ks_migration_end_ns(const struct ks_migration *migration)
{
	return migration->stop.end_ns ?: migration->end_ns;
}

static inline bool ks_migration_overlaps(const struct ks_migration *migration, uint64_t from_ns,
					 uint64_t to_ns)
{
	return migration->start_ns <= to_ns && (ks_migration_end_ns(migration) ?: to_ns) >= from_ns;
}

/* Returns the length of the final stop, up to @now_ns if it has not ended; or 0. */
static inline uint64_t ks_migration_stop_ns(const struct ks_migration *migration, uint64_t now_ns)
{
	const struct ks_final_stop *stop = &migration->stop;

	return stop->start_ns ? KS_MAX(stop->end_ns ?: now_ns, stop->start_ns) - stop->start_ns : 0;
}

/* Returns the part of the final stop that lies between @from_ns and @to_ns. */
static inline uint64_t ks_migration_stop_within_ns(const struct ks_migration *migration,
						   uint64_t from_ns, uint64_t to_ns)
{
	const struct ks_final_stop *stop = &migration->stop;
	uint64_t start_ns = KS_MAX(stop->start_ns, from_ns);
	uint64_t end_ns = KS_MIN(stop->end_ns ?: to_ns, to_ns);

	return stop->start_ns && end_ns > start_ns ? end_ns - start_ns : 0;
}

/* @stopped_ns is when the last vCPU stopped, or 0 if any runs. */
void ks_migration_read_log(struct ks_migration *migration, int32_t tid, uint64_t now_ns,
			   uint64_t stopped_ns);

static inline bool ks_migration_is_stopping(const struct ks_migration *migration)
{
	return migration->stop.start_ns && !migration->stop.end_ns;
}

/* These tell a migration that is stopping what its thread or a vCPU has done. */
void ks_migration_thread_wakes(struct ks_migration *migration, uint64_t now_ns);
void ks_migration_vcpu_runs(struct ks_migration *migration, uint64_t now_ns);
void ks_migration_finish(struct ks_migration *migration, uint64_t now_ns);
