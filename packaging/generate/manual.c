#include "cli/options/help.h"
#include "generate.h"
#include "version.h"

char *manual_name(const struct ks_command *command)
{
	char *name = ks_format("kvmscope-%s", command->name);

	for (char *space; (space = strchr(name, ' '));)
		*space = '-';
	return name;
}

/* Writes @text, escaped for roff, between the markup @before and @after. */
static void put_line(FILE *out, const char *before, const char *text, const char *after)
{
	fprintf(out, "%s\\&", before);
	for (; *text; text++) {
		if (*text == '\\')
			fputs("\\e", out);
		else if (*text == '-')
			fputs("\\-", out);
		else if (*text == '\'')
			fputs("\\(aq", out);
		else
			fputc(*text, out);
	}
	fprintf(out, "%s\n", after);
}

void put_manual_commands(FILE *out)
{
	for (enum ks_topic topic = 0; topic <= KS_TOPIC_OTHER; topic++) {
		put_line(out, ".SS ", ks_help_topic(topic), "");
		for (const struct ks_command *const *command = ks_commands; *command; command++) {
			KS_AUTO_FREE char *name = manual_name(*command);

			if ((*command)->topic != topic)
				continue;
			put_line(out, ".TP\n\\fB", name, "\\fR(1)");
			put_line(out, "", (*command)->summary, "");
		}
	}
}

static void put_options(FILE *out, const struct ks_command *command)
{
	KS_SCOPED(ks_option_set) set = { 0 };
	const char *heading = "Options";

	ks_help_options(&set, command);
	fputs(".SH OPTIONS\n", out);
	KS_VEC_FOR_EACH(bound, &set.list) {
		KS_AUTO_FREE char *label = ks_help_label(&bound->option);

		if (strcmp(heading, bound->heading) != 0)
			put_line(out, ".SS ", heading = bound->heading, "");
		put_line(out, ".TP\n\\fB", label, "\\fR");
		put_line(out, "", bound->option.help, "");
		if (bound->option.preset)
			put_line(out, "(default: ", bound->option.preset, ")");
	}
}

void put_manual_page(FILE *out, const struct ks_command *command)
{
	KS_AUTO_FREE char *name = manual_name(command);

	fprintf(out, ".TH %s 1 \"\" \"kvmscope " KS_VERSION "\"\n.SH NAME\n%s \\- ", name, name);
	put_line(out, "", command->summary, "");
	put_line(out, ".SH SYNOPSIS\n\\fBkvmscope ", command->name, "\\fR [OPTIONS]");
	if (command->operands)
		put_line(out, "", command->operands, "");
	fputs(".SH EXAMPLES\n", out);
	for (const struct ks_example *example = command->examples; example->line; example++) {
		put_line(out, ".TP\n", example->purpose, ":");
		put_line(out, ".EX\n", example->line, "\n.EE");
	}
	put_options(out, command);
	fputs(".SH SEE ALSO\n.BR kvmscope (1)\n", out);
}
