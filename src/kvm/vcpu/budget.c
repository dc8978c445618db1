#include "kvm/vcpu/budget.h"

static void free_account(struct ks_vcpu_account *account)
{
	ks_histogram_fini(&account->wakeup_ns);
	free(account->culprits.items);
	free(account->wakers.items);
	free(account->vm);
	free(account->quota_cgroup);
	free(account);
}

void ks_budget_fini(struct ks_budget *budget)
{
	KS_MAP_FOR_EACH(slot, &budget->by_serial)
		free_account(slot->value);
	free(budget->threads.items);
	free(budget->accounts.items);
	free(budget->cpu_idle_ns.items);
	ks_map_fini(&budget->by_serial);
	*budget = (struct ks_budget){ 0 };
}

static struct ks_vcpu_account *account_of(struct ks_budget *budget, uint64_t serial, bool is_thread)
{
	struct ks_vcpu_account *account = ks_map_get(&budget->by_serial, serial);

	if (account)
		return account;
	account = KS_NEW(struct ks_vcpu_account);
	account->serial = serial;
	account->vcpu = -1;
	ks_map_put(&budget->by_serial, serial, account);
	account->is_thread = is_thread;
	if (is_thread)
		KS_VEC_PUSH(&budget->threads, account);
	else
		KS_VEC_PUSH(&budget->accounts, account);
	return account;
}

struct ks_vcpu_account *ks_budget_account(struct ks_budget *budget, uint64_t serial)
{
	return account_of(budget, serial, false);
}

struct ks_vcpu_account *ks_budget_thread_account(struct ks_budget *budget, uint64_t serial)
{
	return account_of(budget, serial, true);
}

const struct ks_vcpu_account *ks_budget_thread(const struct ks_budget *budget, int32_t tid)
{
	for (size_t i = budget->threads.len; i--;)
		if (budget->threads.items[i]->tid == tid)
			return budget->threads.items[i];
	return NULL;
}

void ks_budget_add_idle(struct ks_budget *budget, size_t cpu, uint64_t idle_ns)
{
	while (budget->cpu_idle_ns.len <= cpu)
		KS_VEC_PUSH(&budget->cpu_idle_ns, 0);
	budget->cpu_idle_ns.items[cpu] += idle_ns;
}

static void add_account(struct ks_vcpu_account *sum, const struct ks_vcpu_account *later)
{
	if (later->vm)
		ks_account_name_vm(sum, later->vm);
	memcpy(sum->comm, later->comm, KS_COMM_BYTES);
	sum->vm_pid = later->vm_pid;
	sum->vm_start_ns = later->vm_start_ns;
	sum->tid = later->tid;
	sum->vcpu = later->vcpu;
	sum->left_out = later->left_out;
	sum->ended = later->ended;
	sum->knows_throttling |= later->knows_throttling;
	ks_vcpu_counts_add(&sum->counts, &later->counts);
	ks_account_blame_quota(sum, later->quota_cgroup, later->counts.part_ns[KS_PART_THROTTLED]);
	ks_histogram_merge(&sum->wakeup_ns, &later->wakeup_ns);
	KS_VEC_FOR_EACH(culprit, &later->culprits)
		ks_account_blame(sum, &culprit->task, culprit->cpu, culprit->time_ns);
	KS_VEC_FOR_EACH(waker, &later->wakers)
		ks_account_add_wakes(sum, &waker->task, waker->wakes);
	sum->thread.wakeups += later->thread.wakeups;
	sum->thread.kicks += later->thread.kicks;
	sum->thread.interrupts += later->thread.interrupts;
}

void ks_budget_add(struct ks_budget *total, const struct ks_budget *later)
{
	total->arch = later->arch;
	total->start_ns = total->start_ns ?: later->start_ns;
	total->end_ns = later->end_ns;
	total->lost_events += later->lost_events;
	KS_VEC_FOR_EACH(account, &later->accounts)
		add_account(ks_budget_account(total, (*account)->serial), *account);
	KS_VEC_FOR_EACH(thread, &later->threads)
		add_account(ks_budget_thread_account(total, (*thread)->serial), *thread);
	total->knows_wakes = later->knows_wakes;
	total->knows_io = later->knows_io;
	for (size_t cpu = 0; cpu < later->cpu_idle_ns.len; cpu++)
		ks_budget_add_idle(total, cpu, later->cpu_idle_ns.items[cpu]);
}

void ks_budget_restart(struct ks_budget *budget)
{
	budget->start_ns = budget->end_ns;
	budget->lost_events = 0;
	budget->cpu_idle_ns.len = 0;
	KS_MAP_FOR_EACH(slot, &budget->by_serial) {
		struct ks_vcpu_account *account = slot->value;

		ks_histogram_fini(&account->wakeup_ns);
		account->counts = (struct ks_vcpu_counts){ 0 };
		account->thread = (struct ks_thread_counts){ 0 };
		account->wakers.len = account->culprits.len = account->quota_lead_ns = 0;
		free(KS_TAKE(account->quota_cgroup));
	}
}

static bool free_if_ended(struct ks_budget *budget, struct ks_vcpu_account *account)
{
	if (!account->ended)
		return false;
	free_account(ks_map_remove(&budget->by_serial, account->serial));
	return true;
}

void ks_budget_forget_ended(struct ks_budget *budget)
{
	KS_VEC_KEEP(account, &budget->accounts, !free_if_ended(budget, *account));
	KS_VEC_KEEP(thread, &budget->threads, !free_if_ended(budget, *thread));
}

void ks_account_name_vm(struct ks_vcpu_account *account, const char *name)
{
	if (account->vm && !strcmp(account->vm, name))
		return;
	free(account->vm);
	account->vm = ks_strdup(name);
}

static uint64_t weight_of(const struct ks_culprit *culprit)
{
	return culprit->time_ns + culprit->inherited_ns;
}

/*
 * In a full list the lightest culprit makes room, and the newcomer inherits its weight but not its
 * time (Metwally's Space-Saving). So a task that comes late still gets in, and none is overcharged.
 */
static struct ks_culprit *add_culprit(struct ks_vcpu_account *victim)
{
	if (victim->culprits.len < KS_MAX_CULPRITS)
		return KS_VEC_ADD(&victim->culprits);

	struct ks_culprit *lightest = victim->culprits.items;

	KS_VEC_FOR_EACH(culprit, &victim->culprits)
		if (weight_of(culprit) < weight_of(lightest))
			lightest = culprit;
	*lightest = (struct ks_culprit){ .inherited_ns = weight_of(lightest) };
	return lightest;
}

static struct ks_culprit *find_culprit(const struct ks_vcpu_account *victim,
				       const struct ks_host_task *task)
{
	KS_VEC_FOR_EACH(culprit, &victim->culprits)
		if (culprit->task.tid == task->tid &&
		    culprit->task.process_start_ns == task->process_start_ns)
			return culprit;
	return NULL;
}

void ks_account_blame(struct ks_vcpu_account *victim, const struct ks_host_task *task, int32_t cpu,
		      uint64_t time_ns)
{
	struct ks_culprit *culprit = find_culprit(victim, task) ?: add_culprit(victim);

	culprit->task = *task;
	culprit->cpu = !culprit->time_ns || culprit->cpu == cpu ? cpu : -1;
	culprit->time_ns += time_ns;
}

const struct ks_culprit *ks_account_main_culprit(const struct ks_vcpu_account *victim)
{
	const struct ks_culprit *worst = NULL;

	KS_VEC_FOR_EACH(culprit, &victim->culprits)
		if (!worst || culprit->time_ns > worst->time_ns)
			worst = culprit;
	return worst;
}

/* In a full list the thread with the fewest wake-ups makes room. */
void ks_account_add_wakes(struct ks_vcpu_account *vcpu, const struct ks_host_task *waker,
			  uint64_t wakes)
{
	struct ks_device_waker *rarest = vcpu->wakers.items;

	KS_VEC_FOR_EACH(known, &vcpu->wakers) {
		if (known->task.tid == waker->tid &&
		    known->task.process_start_ns == waker->process_start_ns) {
			*known = (struct ks_device_waker){ *waker, known->wakes + wakes };
			return;
		}
		if (known->wakes < rarest->wakes)
			rarest = known;
	}
	if (vcpu->wakers.len < KS_MAX_CULPRITS)
		rarest = KS_VEC_ADD(&vcpu->wakers);
	*rarest = (struct ks_device_waker){ *waker, wakes };
}

void ks_account_blame_quota(struct ks_vcpu_account *victim, const char *cgroup, uint64_t time_ns)
{
	if (!cgroup || !time_ns)
		return;
	if (victim->quota_cgroup && !strcmp(victim->quota_cgroup, cgroup)) {
		victim->quota_lead_ns += time_ns;
	} else if (victim->quota_lead_ns >= time_ns) {
		victim->quota_lead_ns -= time_ns;
	} else {
		free(victim->quota_cgroup);
		victim->quota_cgroup = ks_strdup(cgroup);
		victim->quota_lead_ns = time_ns - victim->quota_lead_ns;
	}
}

void ks_vcpu_counts_add(struct ks_vcpu_counts *sum, const struct ks_vcpu_counts *more)
{
	for (size_t part = 0; part < KS_PART_COUNT; part++)
		sum->part_ns[part] += more->part_ns[part];
	sum->blocked_memory_ns += more->blocked_memory_ns;
	sum->idle_io_ns += more->idle_io_ns;
	for (size_t source = 0; source < KS_WAKE_SOURCE_SLOTS; source++)
		sum->woken_by[source] += more->woken_by[source];
	sum->stopped_ns += more->stopped_ns;
	sum->exits += more->exits;
	sum->halts += more->halts;
	sum->saved_wakeups += more->saved_wakeups;
	sum->useful_poll_ns += more->useful_poll_ns;
	ks_device_vote_add(&sum->busiest, more->busiest.device, more->busiest.exits);
}

uint64_t ks_wall_ns(const uint64_t part_ns[KS_PART_COUNT])
{
	uint64_t sum = 0;

	for (size_t part = 0; part < KS_PART_COUNT; part++)
		sum += part_ns[part];
	return sum;
}

const char *ks_part_name(enum ks_part part)
{
	static const char *const names[KS_PART_COUNT] = {
		"guest", "kvm", "vmm", "poll", "idle", "blocked", "steal", "throttled", "unknown",
	};

	return names[part];
}
