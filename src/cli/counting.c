#include "cli/counting.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/events/vm_tallies.h"
#include "capture/events/workload.h"
#include "cli/signals.h"

/* All runs of one command line. */
struct counting {
	struct ks_cli *cli;
	const struct ks_count_args *args;
	struct ks_event_list events;
	struct ks_tally_options options;
	struct ks_count_sheet sheet;
	struct ks_count_log log;
	struct ks_output_file saved;
	struct ks_buf subject;
	int signal_fd;
	bool was_stopped; /* by a signal */
	bool has_counted;
	bool could_not_run; /* as the first run has found of the command */
};

struct run {
	struct counting *counting;
	struct ks_workload workload;
	struct ks_tally tally;
	struct ks_vm_tallies vms; /* with --per-vm, in place of @tally */
	uint64_t start_ns, read_ns;
	struct rusage earlier_usage; /* of our children */
};

static void counting_fini(struct counting *self)
{
	ks_output_file_fini(&self->saved);
	ks_count_log_fini(&self->log);
	ks_count_sheet_fini(&self->sheet);
	ks_event_list_fini(&self->events);
	ks_buf_fini(&self->subject);
	ks_auto_close(&self->signal_fd);
}

static void run_fini(struct run *run)
{
	ks_vm_tallies_fini(&run->vms);
	ks_tally_fini(&run->tally);
	ks_workload_fini(&run->workload);
}

static uint64_t now_ns(void)
{
	return ks_clock_ns(CLOCK_MONOTONIC);
}

/* ---- Before the first run ---- */

static int list_events(struct ks_event_list *events, const struct ks_count_args *args,
		       struct ks_error *err)
{
	if (args->no_events)
		return 0;
	KS_TRY(ks_event_list_parse_all(events, &args->capture.events, err));
	if (!args->capture.events.len)
		ks_tally_add_default_events(events);
	ks_tally_add_detailed_events(events, args->detail);
	KS_VEC_FOR_EACH(spec, &events->specs)
		if (args->per >= KS_PER_THREAD && spec->is_uncore && spec->cpus.len)
			return ks_fail(err, -EINVAL,
				       "the PMU of %s cannot tell tasks apart; use --per-socket",
				       spec->name);
	KS_TRY(ks_event_list_limit(events, &args->capture.scope, err));
	return args->each_cgroup.len
		       ? ks_event_list_repeat_for_cgroups(events, &args->each_cgroup, err)
		       : 0;
}

static void put_words(struct ks_buf *out, const char *before, const struct ks_strings *words,
		      const char *between)
{
	KS_VEC_FOR_EACH(word, words)
		ks_buf_format(out, "%s%s", word == words->items ? before : between, *word);
}

static void put_ids(struct ks_buf *out, const char *before, const struct ks_ints *ids)
{
	KS_VEC_FOR_EACH(id, ids)
		ks_buf_format(out, "%s%d", id == ids->items ? before : ",", *id);
}

/* Says what is counted, in the words of perf's heading. */
static void describe_target(struct counting *self)
{
	const struct ks_target_spec *target = &self->options.target;
	struct ks_buf *out = &self->subject;

	if (target->vms.len) {
		put_words(out, "VM '", &target->vms, ",");
	} else if (target->pids.len) {
		put_ids(out, "process id '", &target->pids);
	} else if (target->tids.len) {
		put_ids(out, "thread id '", &target->tids);
	} else if (target->user) {
		ks_buf_format(out, "user '%s", target->user);
	} else if (target->cpus.len && !target->all_cpus) {
		ks_buf_format(out, "'CPU(s) ");
		ks_text_ranges(out, &target->cpus);
	} else if (target->all_cpus || target->is_by_cgroup || self->args->per == KS_PER_VM ||
		   !self->cli->operands.len) {
		ks_buf_format(out, "'system wide");
	} else {
		put_words(out, "'", &self->cli->operands, " ");
	}
	ks_buf_u8(out, '\'');
}

static int prepare(struct counting *self, struct ks_error *err)
{
	const struct ks_count_args *args = self->args;
	struct ks_target_spec *target = &self->options.target;

	KS_TRY(list_events(&self->events, args, err));
	self->options = (struct ks_tally_options){
		.events = &self->events,
		.target = args->capture.target,
		.host = ks_wants_host(&args->capture.guest),
		.guest = ks_wants_guest(&args->capture.guest),
		.is_delayed = args->capture.delay_ns,
		.may_lack_all = true,
	};
	target->is_by_cgroup |= args->each_cgroup.len > 0;
	target->each_process =
		args->per == KS_PER_THREAD && (target->all_cpus || !self->cli->operands.len);
	if (target->all_cpus && target->vms.len && args->per != KS_PER_VM)
		ks_warn(&self->cli->notes,
			"--vm overrides -a: only --per-vm counts the VMs that start later");
	self->sheet = (struct ks_count_sheet){
		.events = &self->events,
		.per = args->per,
		.no_scale = args->no_scale,
		.forgets_ended = args->interval_ns && !args->summary && !args->log.output.json,
		.hides_zeroes = target->each_process && !ks_target_spec_names_tasks(target),
	};
	describe_target(self);
	self->signal_fd = ks_signals_open(err);
	return KS_MIN(self->signal_fd, 0);
}

/* The files are opened only after the events, so that a refused event leaves nothing behind. */
static int open_files(struct counting *self, const struct ks_tally *tally, struct ks_error *err)
{
	if (self->args->save)
		KS_TRY(ks_tally_check_savable(tally, err));
	KS_TRY(ks_count_log_open(&self->log, err));
	if (self->args->log.path)
		KS_VEC_PUSH(self->cli->inputs, self->args->log.path);
	return self->args->save
		       ? ks_output_file_open(&self->saved, self->args->save, self->cli->inputs, err)
		       : 0;
}

/* ---- One run ---- */

static bool is_per_vm(const struct run *run)
{
	return run->counting->args->per == KS_PER_VM;
}

/* With --per-vm, whether VMs that have yet to start are meant too. */
static bool awaits_vms(const struct run *run)
{
	const struct ks_target_spec *target = &run->counting->options.target;

	return run->workload.pid || target->all_cpus || !ks_target_spec_names_tasks(target);
}

static int open_run(struct run *run, struct ks_error *err)
{
	struct counting *self = run->counting;
	struct ks_cli *cli = self->cli;

	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&run->workload, cli->operands.items,
					   ks_count_log_owns_stdout(&self->args->log), err));
	self->options.target.command_pid = run->workload.pid;
	run->vms = (struct ks_vm_tallies){ &self->options, &self->sheet, .notes = &cli->notes };
	if (is_per_vm(run))
		return ks_vm_tallies_open(&run->vms, awaits_vms(run), err);
	KS_TRY(ks_tally_open(&run->tally, &self->options, &cli->notes, err));
	ks_target_note_absent_cpus(&run->tally.target, &self->options.target, &cli->notes);
	return 0;
}

static bool has_ended(struct run *run)
{
	if (run->counting->was_stopped || run->workload.pid)
		return run->counting->was_stopped || ks_workload_has_ended(&run->workload);
	if (is_per_vm(run))
		return !awaits_vms(run) && !run->vms.list.len;
	return ks_target_has_ended(&run->tally.target);
}

/* Returns false if the run ends before the monotonic clock is at @until_ns. */
static bool wait_until(struct run *run, uint64_t until_ns)
{
	struct counting *self = run->counting;

	while (!has_ended(run)) {
		if (now_ns() >= until_ns)
			return true;
		ks_signals_wait(self->signal_fd, is_per_vm(run) ? ks_vms_fd(&run->vms.vms) : -1,
				until_ns);
		self->was_stopped = ks_signals_say_stop(self->signal_fd);
		if (is_per_vm(run))
			ks_vm_tallies_update(&run->vms);
	}
	return false;
}

static void start_counters(struct run *run)
{
	run->start_ns = run->read_ns = now_ns();
	if (is_per_vm(run))
		ks_vm_tallies_start(&run->vms);
	else
		ks_tally_start(&run->tally);
}

static int start_run(struct run *run, bool is_first, struct ks_error *err)
{
	struct counting *self = run->counting;
	uint64_t delay_ns = self->args->capture.delay_ns;

	getrusage(RUSAGE_CHILDREN, &run->earlier_usage);
	ks_count_log_show_notes(&self->log);
	if (!delay_ns)
		start_counters(run);
	if (!run->workload.pid && !self->cli->quiet && !self->log.is_stderr &&
	    !self->args->interval_ns && !self->args->timeout_ns)
		ks_cli_say("counting; stop with Ctrl-C");
	KS_TRY(ks_workload_start(&run->workload, err));
	/* The command has its own name by now, and a thread may not last until it is read. */
	if (!is_per_vm(run))
		ks_count_sheet_add_places(&self->sheet, &run->tally.target);
	if (is_first)
		KS_TRY(ks_count_log_begin(&self->log, err));
	if (!delay_ns)
		return 0;
	if (!wait_until(run, now_ns() + delay_ns))
		ks_warn(&self->cli->notes, "the run ended before --delay was over");
	start_counters(run);
	return 0;
}

static uint64_t ns_between(struct timeval from, struct timeval to)
{
	return (uint64_t)((to.tv_sec - from.tv_sec) * 1000000 + to.tv_usec - from.tv_usec) *
	       KS_NS_PER_US;
}

static void read_counters(struct run *run, bool is_last)
{
	struct ks_count_sheet *sheet = &run->counting->sheet;
	struct ks_count_times times = { .elapsed_ns = now_ns() - run->read_ns };
	struct rusage usage;

	run->read_ns += times.elapsed_ns;
	if (is_per_vm(run)) {
		ks_vm_tallies_read(&run->vms, is_last);
	} else {
		(is_last ? ks_tally_stop : ks_tally_read)(&run->tally);
		ks_count_sheet_add(sheet, &run->tally, NULL);
	}
	if (is_last && run->workload.ended && run->tally.target.starts_at_exec &&
	    !getrusage(RUSAGE_CHILDREN, &usage)) {
		times.user_ns = ns_between(run->earlier_usage.ru_utime, usage.ru_utime);
		times.system_ns = ns_between(run->earlier_usage.ru_stime, usage.ru_stime);
		times.has_usage = true;
	}
	ks_count_sheet_set_times(sheet, times);
}

static int print(struct counting *self, bool totals, uint64_t end_ns, struct ks_error *err)
{
	KS_SCOPED(ks_counts) counts = { .end_ns = end_ns };

	if (self->args->interval_ns)
		counts.kind = totals ? KS_COUNTS_AFTER_INTERVALS : KS_COUNTS_OF_INTERVAL;
	ks_count_sheet_take(&self->sheet, totals, &counts);
	return ks_count_log_print(&self->log, &counts, ks_buf_text(&self->subject), err);
}

/* Without -I, a run is one interval. */
static int count_intervals(struct run *run, struct ks_error *err)
{
	struct counting *self = run->counting;
	const struct ks_count_args *args = self->args;
	uint64_t step_ns = args->interval_ns;
	uint64_t limit_ns = args->timeout_ns ?: UINT64_MAX - run->start_ns;

	for (uint64_t number = 1, is_last = false; !is_last; number++) {
		/* Intervals end at multiples of the step, so that a slow reader causes no drift. */
		uint64_t end_ns =
			step_ns ? ((now_ns() - run->start_ns) / step_ns + 1) * step_ns : limit_ns;

		is_last = !wait_until(run, run->start_ns + KS_MIN(end_ns, limit_ns)) ||
			  end_ns >= limit_ns || number == args->max_intervals;
		read_counters(run, is_last);
		if (step_ns)
			KS_TRY(print(self, false, run->read_ns - run->start_ns, err));
		ks_count_sheet_end_interval(&self->sheet);
	}
	/* The command may be a VMM, so only --timeout and a signal end it. */
	if (run->workload.pid && args->max_intervals)
		wait_until(run, run->start_ns + limit_ns);
	return 0;
}

static int save(struct run *run, struct ks_error *err)
{
	struct counting *self = run->counting;

	KS_TRY(ks_tally_save(&run->tally, self->saved.fd, self->args->save, self->cli->argv, err));
	if (run->workload.failed_at_once)
		return ks_output_file_commit_empty(&self->saved, "the command failed at once",
						   &self->cli->notes, err);
	return run->workload.could_not_run
		       ? ks_output_file_set_aside(&self->saved, &self->cli->notes, err)
		       : ks_output_file_commit(&self->saved, err);
}

static int print_totals(struct counting *self, struct ks_error *err)
{
	const struct ks_count_args *args = self->args;

	ks_count_sheet_note_silence(&self->sheet, &self->cli->notes);
	if (!args->interval_ns || args->summary || args->log.output.json)
		KS_TRY(print(self, true, self->sheet.total.elapsed_ns, err));
	/* Scripts count commands that fail, and expect those counts under the name they gave. */
	if (!self->could_not_run)
		return ks_count_log_commit(&self->log, err);
	ks_count_log_salvage(&self->log);
	return 0;
}

/* With @is_last, or if a signal comes, the totals are printed. */
static int count_once(struct counting *self, bool is_last, struct ks_error *err)
{
	KS_SCOPED(run) run = { .counting = self };
	bool is_first = !self->log.out;

	KS_TRY(open_run(&run, err));
	KS_TRY(ks_workload_check(&run.workload, err));
	if (is_first)
		KS_TRY(open_files(self, &run.tally, err));
	KS_TRY(start_run(&run, is_first, err));
	self->has_counted = true;
	KS_TRY(count_intervals(&run, err));
	self->could_not_run |= is_first && run.workload.could_not_run;
	ks_workload_note_failure(&run.workload, &self->cli->notes);
	/* A run that was cut short would lower the means of the whole ones. */
	if (!self->was_stopped || !self->sheet.runs)
		ks_count_sheet_end_run(&self->sheet);
	if (is_last || self->was_stopped)
		KS_TRY(print_totals(self, err));
	return self->args->save ? save(&run, err) : 0;
}

static int run_hook(struct counting *self, const char *option, const char *line,
		    struct ks_error *err)
{
	KS_SCOPED(ks_workload) hook = { 0 };

	if (!line)
		return 0;
	KS_TRY(ks_workload_prepare(&hook, (const char *[]){ "/bin/sh", "-c", line, NULL },
				   ks_count_log_owns_stdout(&self->args->log), err));
	KS_TRY(ks_workload_start(&hook, err));
	while (!ks_workload_has_ended(&hook)) {
		ks_signals_wait(self->signal_fd, -1, UINT64_MAX);
		if (ks_signals_say_stop(self->signal_fd))
			return ks_fail(err, -EINTR, "a signal interrupted the command of %s",
				       option);
	}
	return hook.status ? ks_fail(err, -EIO, "the command of %s failed; check it", option) : 0;
}

/* The runs that are whole are not lost because a command between them failed. */
static int run_hook_between(struct counting *self, const char *option, const char *line,
			    bool has_printed, struct ks_error *err)
{
	int ret = run_hook(self, option, line, err);

	if (ret && self->sheet.runs && !has_printed)
		KS_TRY(print_totals(self, err));
	return ret;
}

static int count_runs(struct counting *self, struct ks_error *err)
{
	const struct ks_count_args *args = self->args;

	for (uint64_t run = 1; !self->was_stopped && (!args->runs || run <= args->runs); run++) {
		KS_TRY(run_hook_between(self, "--pre", args->before, false, err));
		if (args->syncs)
			sync();
		KS_TRY(count_once(self, run >= args->runs, err));
		KS_TRY(run_hook_between(self, "--post", args->after,
					run >= args->runs || self->was_stopped, err));
		/* Endless runs are printed one by one. */
		if (!args->runs)
			ks_count_sheet_fini(&self->sheet);
	}
	return 0;
}

int ks_cli_count(struct ks_cli *cli, const struct ks_count_args *args, struct ks_error *err)
{
	KS_SCOPED(counting)
	self = { cli, args, .log = { cli, .args = &args->log }, .signal_fd = -1 };

	KS_TRY(prepare(&self, err));
	if (count_runs(&self, err)) {
		if (self.has_counted)
			ks_count_log_salvage(&self.log);
		return err->code;
	}
	ks_count_log_show_notes(&self.log);
	return KS_EXIT_OK;
}
