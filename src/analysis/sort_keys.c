#include "analysis/sort_keys.h"

#include <inttypes.h>

#include "base/text.h"

static struct ks_cell interned(struct ks_machines *machines, const char *text)
{
	return ks_text(ks_intern_string(&machines->strings, text));
}

static void fill_vm(struct ks_machines *machines, const struct ks_named *named,
		    struct ks_cell *cells)
{
	const struct ks_machine *vm = ks_who_vm(named->who);

	cells[0] = ks_text(vm ? ks_machine_name(machines, vm) : NULL);
	cells[1] = ks_id(vm ? vm->pid : -1);
}

static void fill_mode(struct ks_machines *machines KS_UNUSED, const struct ks_named *named,
		      struct ks_cell *cells)
{
	cells[0] = ks_text(ks_mode_name(named->mode));
}

static void fill_symbol(struct ks_machines *machines, const struct ks_named *named,
			struct ks_cell *cells)
{
	const char *symbol = named->name.symbol;
	char letter = ks_mode_letter(named->mode);
	KS_AUTO_FREE char *label =
		symbol ? ks_format("[%c] %s", letter, symbol)
		       : ks_format("[%c] 0x%016" PRIx64, letter, named->place.address);

	cells[0] = interned(machines, label);
	cells[1] = interned(machines, symbol);
	cells[2] = symbol ? ks_unknown() : ks_number(named->place.address);
	cells[3] = ks_text(ks_mode_name(named->mode));
}

static void fill_dso(struct ks_machines *machines KS_UNUSED, const struct ks_named *named,
		     struct ks_cell *cells)
{
	cells[0] = ks_text(named->name.dso);
	cells[1] = ks_text(named->name.dso ?: "[unknown]");
}

#define DEFINE_FILL(name, cell)                                                                    \
	static void name(struct ks_machines *machines KS_UNUSED, const struct ks_named *named,     \
			 struct ks_cell *cells)                                                    \
	{                                                                                          \
		cells[0] = cell;                                                                   \
	}

DEFINE_FILL(fill_comm, ks_text(named->who->comm))
DEFINE_FILL(fill_pid, ks_id(named->who->process->pid))
DEFINE_FILL(fill_tid, ks_id(named->who->tid))
DEFINE_FILL(fill_vcpu, ks_id(ks_who_vm(named->who) ? named->who->vcpu : -1))
DEFINE_FILL(fill_cpu, ks_id(named->who->cpu))

static const struct ks_sort_key sort_keys[] = {
	{ "vm", .fill = fill_vm,
	  .columns = { { "vm", "VM", .type = KS_TEXT }, { "vm_pid", .type = KS_ID } } },
	{ "mode", .fill = fill_mode, .columns = { { "mode", "Mode", .type = KS_TEXT } } },
	{ "sym", "symbol", KS_BY_PLACE, .needs_names = true, .fill = fill_symbol,
	  .columns = { { NULL, "Symbol", .type = KS_TEXT },
		       { "symbol", .type = KS_TEXT },
		       { "address", .type = KS_ADDRESS },
		       { "mode", .type = KS_TEXT } } },
	{ "dso", NULL, KS_BY_PLACE, .needs_names = true, .fill = fill_dso,
	  .columns = { { "dso", .type = KS_TEXT }, { NULL, "Shared Object", .type = KS_TEXT } } },
	{ "comm", NULL, KS_BY_COMM, .fill = fill_comm,
	  .columns = { { "comm", "Command", .type = KS_TEXT } } },
	{ "pid", .fill = fill_pid, .columns = { { "pid", "Pid", .type = KS_ID } } },
	{ "tid", NULL, KS_BY_TID, .fill = fill_tid,
	  .columns = { { "tid", "Tid", .type = KS_ID } } },
	{ "vcpu", NULL, KS_BY_VCPU, .fill = fill_vcpu,
	  .columns = { { "vcpu", "vCPU", .type = KS_ID } } },
	{ "cpu", NULL, KS_BY_CPU, .fill = fill_cpu,
	  .columns = { { "cpu", "CPU", .type = KS_ID } } },
};

static int add_key(const char *name, struct ks_sort_keys *keys, struct ks_error *err)
{
	KS_SCOPED(ks_buf) known = { 0 };

	for (const struct ks_sort_key *key = sort_keys; key < sort_keys + KS_ARRAY_LEN(sort_keys);
	     key++) {
		ks_buf_format(&known, "%s%s", known.len ? ", " : "", key->name);
		if (strcmp(name, key->name) != 0 && ks_text_compare(name, key->alias))
			continue;
		KS_VEC_FOR_EACH(present, keys)
			if (*present == key)
				return 0;
		KS_VEC_PUSH(keys, key);
		return 0;
	}
	return ks_fail(err, -EINVAL, "there is no sort key '%s'; choose from %s", name,
		       ks_buf_text(&known));
}

int ks_sort_keys_parse(const char *list, struct ks_sort_keys *keys, struct ks_error *err)
{
	KS_AUTO_FREE char *copy = ks_strdup(list);

	for (char *rest = copy, *name; (name = strsep(&rest, ", "));)
		if (*name)
			KS_TRY(add_key(name, keys, err));
	return keys->len ? 0 : ks_fail(err, -EINVAL, "--sort needs at least one key");
}

size_t ks_sort_key_width(const struct ks_sort_key *key)
{
	size_t width = 0;

	while (width < KS_MAX_KEY_COLUMNS && (key->columns[width].key || key->columns[width].title))
		width++;
	return width;
}
