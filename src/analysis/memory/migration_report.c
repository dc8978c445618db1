/* migration_report.c - the tables of migrations and of their rounds. */
#include "analysis/memory/memory_rows.h"

/* Text shows so many rounds at each end of a migration. */
#define SHOWN_ROUNDS 8

static void put_moment(struct ks_row *row, const char *key, const char *title, uint64_t time_ns,
		       const struct ks_budget *budget)
{
	if (key)
		ks_row_put(row, key, NULL, KS_NS, ks_number_if(time_ns, time_ns));
	if (title)
		ks_row_put_column(row, (struct ks_column){ NULL, title, KS_REAL, .decimals = 3 },
				  time_ns ? ks_real(((double)time_ns - (double)budget->start_ns) /
						    KS_NS_PER_S)
					  : ks_unknown());
}

/* One row of the table of migrations. A time that is not known is 0. */
struct side {
	const char *role, *state;
	uint64_t start_ns, end_ns, bytes;
	const struct ks_migration *migration; /* NULL on a destination */
	int32_t source_pid;
};

static void add_side(struct ks_row *row, const struct ks_shown_vm *vm, struct side side,
		     const struct ks_budget *budget)
{
	static const struct ks_migration none;
	const struct ks_migration *migration = side.migration ?: &none;
	const struct ks_final_stop *stop = &migration->stop;
	struct ks_round sum = ks_migration_sum(migration);
	bool is_source = side.migration;

	ks_row_put_shown_vm(row, vm);
	ks_row_put(row, "role", "Role", KS_TEXT, ks_text(side.role));
	ks_row_put(row, "state", "State", KS_TEXT, ks_text(side.state));
	ks_row_put(row, "source_pid", NULL, KS_ID, ks_id(side.source_pid));
	put_moment(row, "start_ns", "Began (s)", side.start_ns, budget);
	put_moment(row, "end_ns", "Ended (s)", side.end_ns, budget);
	ks_row_put_mib(row, "bytes", "MiB", ks_number(side.bytes));
	ks_row_put(row, "rounds", "Rounds", KS_COUNT,
		   ks_number_if(is_source, migration->round_count));
	ks_row_put(row, "log_reads", NULL, KS_COUNT, ks_number_if(is_source, migration->log_reads));
	ks_row_put(row, "faults", "Faults", KS_COUNT, ks_number_if(is_source, sum.faults.count));
	ks_row_put_ms(row, "fault_ns", "In faults (ms)",
		      ks_number_if(is_source, ks_fault_lost_ns(&sum.faults)));
	ks_row_put_ms(row, "throttled_ns", "Throttled (ms)", ks_number_if(is_source, sum.held_ns));
	put_moment(row, "stop_start_ns", NULL, stop->start_ns, budget);
	ks_row_put_ms(
		row, "stop_ns", "Final stop (ms)",
		ks_number_if(stop->start_ns, ks_migration_stop_ns(migration, budget->end_ns)));
	ks_row_end(row);
}

static struct side source_side(const struct ks_migration *migration)
{
	const struct ks_final_stop *stop = &migration->stop;

	return (struct side){
		.role = "source",
		.state = stop->end_ns				      ? "sent"
			 : stop->start_ns			      ? "stopping"
			 : !migration->end_ns			      ? "logging"
			 : ks_migration_may_have_succeeded(migration) ? "ended"
								      : "cancelled",
		.start_ns = migration->began_earlier ? 0 : migration->start_ns,
		.end_ns = ks_migration_end_ns(migration),
		.bytes = migration->logged_bytes,
		.migration = migration,
		.source_pid = -1,
	};
}

static struct side destination_side(const struct ks_arrival *arrival)
{
	return (struct side){
		.role = "destination",
		.state = arrival->first_run_ns ? "received" : "receiving",
		.start_ns = arrival->start_ns,
		.end_ns = arrival->first_run_ns,
		.bytes = arrival->received_bytes,
		.source_pid = arrival->source ? arrival->source->pid : -1,
	};
}

static void add_round(struct ks_row *row, const struct ks_shown_vm *vm,
		      const struct ks_migration *migration, size_t index,
		      const struct ks_budget *budget)
{
	const struct ks_round *round = &migration->rounds.items[index];
	uint64_t start_ns = KS_MAX(round->start_ns, budget->start_ns);
	uint64_t end_ns = index + 1 < migration->rounds.len ? round[1].start_ns
							    : ks_migration_end_ns(migration) ?: budget->end_ns;
	uint64_t length_ns = ks_gain(KS_MIN(end_ns, budget->end_ns), start_ns);
	uint64_t fault_ns = ks_fault_lost_ns(&round->faults),
		 all_ns = length_ns * vm->memory->vcpus.len;

	if (end_ns < budget->start_ns || start_ns > budget->end_ns)
		return;
	ks_row_put_shown_vm(row, vm);
	ks_row_put(row, "round", "Round", KS_COUNT, ks_number(index + 1));
	put_moment(row, "start_ns", "At (s)", start_ns, budget);
	ks_row_put_ms(row, "duration_ns", "Length (ms)", ks_number(length_ns));
	ks_row_put(row, "faults", "Faults", KS_COUNT, ks_number(round->faults.count));
	ks_row_put_ms(row, "fault_ns", "In faults (ms)", ks_number(fault_ns));
	ks_row_put_ms(row, "throttled_ns", "Throttled (ms)", ks_number(round->held_ns));
	ks_row_put(row, NULL, "Of its vCPUs' time", KS_PERCENT,
		   ks_percent(KS_MIN(fault_ns + round->held_ns, all_ns), all_ns));
	ks_row_end(row);
}

void ks_add_migration_tables(struct ks_result *result, const struct ks_shown_vms *vms,
			     const struct ks_budget *budget)
{
	struct ks_row sides = ks_memory_table(result, "migrations", "Migrations");
	struct ks_row all = ks_memory_table(result, "rounds", NULL);
	struct ks_row shown = ks_memory_table(
		result, NULL, "Rounds, from one reading of the dirty log to the next");

	KS_VEC_FOR_EACH(vm, vms) {
		if (vm->memory->arrival.is_destination)
			add_side(&sides, vm, destination_side(&vm->memory->arrival), budget);
		KS_VEC_FOR_EACH(migration, &vm->memory->migrations) {
			if (!ks_migration_overlaps(migration, budget->start_ns, budget->end_ns))
				continue;
			add_side(&sides, vm, source_side(migration), budget);
			for (size_t i = 0; i < migration->rounds.len; i++) {
				add_round(&all, vm, migration, i, budget);
				if (i < SHOWN_ROUNDS || i + SHOWN_ROUNDS >= migration->rounds.len)
					add_round(&shown, vm, migration, i, budget);
			}
		}
	}
}
