#include "cli/options/help.h"

#define LABEL_WIDTH 28
#define TEXT_COLUMN (2 + LABEL_WIDTH + 1)
#define LINE_WIDTH 100
#define MORE_HELP "\n`kvmscope COMMAND --help` shows a command's options.\n"

static const char *const topics[] = {
	[KS_TOPIC_WHY] = "Why a VM is slow",
	[KS_TOPIC_PROFILE] = "Which code runs, in guests and host",
	[KS_TOPIC_EXITS] = "Why guests exit",
	[KS_TOPIC_VCPU] = "Where each vCPU's time goes",
	[KS_TOPIC_IO] = "What guests' disks and network interfaces do",
	[KS_TOPIC_KMEM] = "What the host's kernel allocates",
	[KS_TOPIC_OTHER] = "Hosts, recordings and other tools",
};

const char *ks_help_topic(enum ks_topic topic)
{
	return topics[topic];
}

static void put_summary(FILE *out, const struct ks_command *command)
{
	fprintf(out, "  %-14s %s\n", command->name, command->summary);
}

void ks_help_overview(FILE *out)
{
	fputs("kvmscope profiles KVM guests from their host.\n\n"
	      "Examples:\n"
	      "  kvmscope vcpu live\n"
	      "  kvmscope stat record -a sleep 5 && kvmscope stat report\n"
	      "  kvmscope record --vm db -g sleep 5 && kvmscope report\n\n"
	      "Usage: kvmscope [OPTIONS] COMMAND [OPTIONS]\n"
	      "       kvmscope --version\n",
	      out);
	for (size_t topic = 0; topic < KS_ARRAY_LEN(topics); topic++) {
		bool first = true;

		for (const struct ks_command *const *command = ks_commands; *command; command++) {
			if ((*command)->topic != topic)
				continue;
			if (first)
				fprintf(out, "\n%s:\n", topics[topic]);
			first = false;
			put_summary(out, *command);
		}
	}
	fputs(MORE_HELP, out);
}

void ks_help_family(FILE *out, const struct ks_command *member)
{
	size_t len = strcspn(member->name, " ") + 1;

	fprintf(out, "%s:\n", topics[member->topic]);
	for (const struct ks_command *const *command = ks_commands; *command; command++)
		if (!strncmp((*command)->name, member->name, len))
			put_summary(out, *command);
	fputs(MORE_HELP, out);
}

char *ks_help_label(const struct ks_option *option)
{
	KS_SCOPED(ks_buf) label = { 0 };

	if (option->letter)
		ks_buf_format(&label, "-%c%s", option->letter, option->name ? ", " : "");
	if (option->name)
		ks_buf_format(&label, "--%s", option->name);
	if (option->value && option->bare)
		ks_buf_format(&label, option->attached ? "[=%s]" : " [%s]", option->value);
	else if (option->value)
		ks_buf_format(&label, " %s", option->value);
	return ks_strdup(ks_buf_text(&label));
}

static bool is_shown(const struct ks_bound_option *bound)
{
	return bound->option.help && bound->option.kind != KS_OPTION_REFUSED;
}

void ks_help_options(struct ks_option_set *shown, const struct ks_command *command)
{
	KS_SCOPED(ks_option_set) all = { 0 };
	KS_SCOPED(ks_strings) headings = { 0 };

	ks_option_set_add(&all, command->options, NULL);
	ks_option_set_add(&all, ks_global_options, NULL);
	KS_VEC_FOR_EACH(bound, &all.list)
		if (is_shown(bound) && strcmp(bound->heading, KS_NO_OP_HEADING) != 0 &&
		    !ks_strings_contain(&headings, bound->heading))
			KS_VEC_PUSH(&headings, bound->heading);
	KS_VEC_PUSH(&headings, KS_NO_OP_HEADING);
	KS_VEC_FOR_EACH(heading, &headings)
		KS_VEC_FOR_EACH(bound, &all.list)
			if (is_shown(bound) && !strcmp(bound->heading, *heading))
				KS_VEC_PUSH(&shown->list, *bound);
}

/* Prints @text from TEXT_COLUMN on, in as many lines as it needs. */
static void put_wrapped(FILE *out, const char *text)
{
	const size_t room = LINE_WIDTH - TEXT_COLUMN;

	for (const char *blank; strlen(text) > room && (blank = memrchr(text, ' ', room + 1));
	     text = blank + 1)
		fprintf(out, "%.*s\n%*s", (int)(blank - text), text, TEXT_COLUMN, "");
	fprintf(out, "%s\n", text);
}

static void put_option(FILE *out, const struct ks_option *option)
{
	KS_AUTO_FREE char *label = ks_help_label(option);
	KS_AUTO_FREE char *text =
		option->preset ? ks_format("%s (default: %s)", option->help, option->preset)
			       : ks_strdup(option->help);
	int indent = option->letter ? 0 : (int)strlen("-x, ");

	if (fprintf(out, "  %*s%-*s", indent, "", LABEL_WIDTH - indent, label) > 2 + LABEL_WIDTH)
		fprintf(out, "\n  %*s", LABEL_WIDTH, "");
	fputc(' ', out);
	put_wrapped(out, text);
}

void ks_help_command(FILE *out, const struct ks_command *command)
{
	KS_SCOPED(ks_option_set) set = { 0 };
	const char *heading = "";

	fprintf(out, "kvmscope %s: %s\n\nExamples:\n", command->name, command->summary);
	for (const struct ks_example *example = command->examples; example->line; example++)
		fprintf(out, "  # %s\n  %s\n", example->purpose, example->line);
	fprintf(out, "\nUsage: kvmscope %s [OPTIONS]%s%s\n", command->name,
		command->operands ? " " : "", command->operands ?: "");

	ks_help_options(&set, command);
	KS_VEC_FOR_EACH(bound, &set.list) {
		if (strcmp(heading, bound->heading) != 0)
			fprintf(out, "\n%s:\n", heading = bound->heading);
		put_option(out, &bound->option);
	}
}
