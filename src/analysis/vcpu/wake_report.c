#include "analysis/vcpu/wake_report.h"

static const struct {
	enum ks_wake_source source;
	const char *key, *title;
} sources[] = {
	{ KS_WOKEN_BY_TIMER, "woken_by_timer", "Timer" },
	{ KS_WOKEN_BY_VCPU, "woken_by_vcpu", "Other vCPU" },
	{ KS_WOKEN_BY_DEVICE, "woken_by_device", "Device" },
	{ KS_WOKEN_BY_PAGE_FAULT, "woken_by_page_fault", "Page fault" },
	{ KS_WOKEN_BY_SIGNAL, "woken_by_signal", "Signal" },
	{ KS_WOKEN_BY_UNKNOWN, "woken_by_unknown", "Unknown" },
};

void ks_row_put_wake_sources(struct ks_row *row, const struct ks_budget *budget,
			     const struct ks_vcpu_counts *counts, bool titled)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(sources); i++)
		ks_row_put(row, titled ? NULL : sources[i].key, titled ? sources[i].title : NULL,
			   KS_COUNT,
			   ks_number_if(budget->knows_wakes, counts->woken_by[sources[i].source]));
}

/* A device that is passed through interrupts the host, and has no thread. */
static const char *name_waker(struct ks_vcpu_summary *summary, const struct ks_host_task *task)
{
	return task->tid ? ks_culprit_label(summary, task) : "host interrupt";
}

static void add_text_row(struct ks_row *row, struct ks_vcpu_summary *summary,
			 const struct ks_vcpu_account *vcpu)
{
	const struct ks_device_waker *busiest = NULL;

	KS_VEC_FOR_EACH(waker, &vcpu->wakers)
		if (!busiest || waker->wakes > busiest->wakes)
			busiest = waker;
	ks_row_put_vcpu(row, summary, vcpu);
	ks_row_put_wake_sources(row, summary->budget, &vcpu->counts, true);
	ks_row_put(row, NULL, "Idle for I/O", KS_PERCENT,
		   summary->budget->knows_io
			   ? ks_percent(vcpu->counts.idle_io_ns, ks_wall_ns(vcpu->counts.part_ns))
			   : ks_unknown());
	ks_row_put(row, NULL, "Main device thread", KS_TEXT,
		   ks_text(busiest ? name_waker(summary, &busiest->task) : NULL));
	ks_row_end(row);
}

void ks_add_wake_tables(struct ks_result *result, struct ks_vcpu_summary *summary)
{
	struct ks_row text = ks_vcpu_table(result, NULL, "What woke each vCPU from its halts");
	struct ks_row row = ks_vcpu_table(result, "wakers", NULL);

	if (!summary->budget->knows_wakes)
		return;
	KS_VEC_FOR_EACH(item, &summary->vcpus) {
		const struct ks_vcpu_account *vcpu = *item;

		if (vcpu->counts.halts > vcpu->counts.saved_wakeups)
			add_text_row(&text, summary, vcpu);
		KS_VEC_FOR_EACH(waker, &vcpu->wakers) {
			const struct ks_host_task *task = &waker->task;

			ks_row_put_vcpu(&row, summary, vcpu);
			ks_row_put(&row, "waker", NULL, KS_TEXT,
				   ks_text(name_waker(summary, task)));
			ks_row_put(&row, "waker_tid", NULL, KS_ID, ks_id(task->tid ?: -1));
			ks_row_put(&row, "waker_pid", NULL, KS_ID, ks_id(task->pid ?: -1));
			ks_row_put(&row, "wakes", NULL, KS_COUNT, ks_number(waker->wakes));
			ks_row_end(&row);
		}
	}
}
