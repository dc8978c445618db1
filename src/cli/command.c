#include "cli/command.h"

#include <stdio.h>

#include "base/text.h"
#include "cli/options/help.h"
#include "tui/tui.h"
#include "version.h"

const struct ks_command *const ks_commands[] = {
#define KS_COMMAND(name) &ks_cmd_##name,
#include "commands.inc"
#undef KS_COMMAND
	NULL,
};

const struct ks_option ks_global_options[] = {
	KS_OPT_HEADING("Options", .goes_with_all = true),
	KS_OPT(struct ks_cli, verbose, .name = "verbose", .letter = 'v',
	       .help = "also say where symbols came from, and what was left out"),
	KS_OPT(struct ks_cli, quiet, .name = "quiet", .letter = 'q',
	       .help = "print no warnings and no progress"),
	KS_OPT(struct ks_cli, help, .name = "help", .letter = 'h', .help = "show this help"),
	{ 0 },
};

#define WITH_STACKS "-g --call-graph --full --keep --event"

/* These rules hold for every command that has their options. */
static const struct ks_option_rule global_rules[] = {
	{ "--json", .refuses = "--csv", .ignores = "--field-separator" },
	{ "--csv", .ignores = "--field-separator" },
	{ "--strict-freq", .needs_one_of = "--freq --event" },
	{ "--kernel-callchains", .needs_one_of = WITH_STACKS },
	{ "--user-callchains", .needs_one_of = WITH_STACKS },
	{ "--no-bpf", .ignores = "--max-rows" },
	{ 0 },
};

void ks_cli_say(const char *fmt, ...)
{
	KS_SCOPED(ks_buf) safe = { 0 };
	va_list args;

	va_start(args, fmt);
	KS_AUTO_FREE char *text = ks_vformat(fmt, args);

	va_end(args);
	fprintf(stderr, "kvmscope: %s\n", ks_text_printable(&safe, text));
}

void ks_cli_show_notes(struct ks_cli *cli)
{
	for (; cli->notes.shown < cli->notes.list.len; cli->notes.shown++) {
		const struct ks_note *note = &cli->notes.list.items[cli->notes.shown];

		if (note->level == KS_NOTE_WARNING && !cli->quiet)
			ks_cli_say("warning: %s", note->text);
		else if (cli->verbose)
			ks_cli_say("%s", note->text);
	}
}

void ks_cli_note_unmatched(struct ks_cli *cli)
{
	if (cli->filter)
		ks_filter_note_unmatched(
			cli->filter, cli->is_live ? "that ran" : "in the recording", &cli->notes);
}

static bool is_option(const char *word)
{
	return word[0] == '-' && word[1];
}

/* As in perf, three letters of a word are enough. Steps *name over the word that matched. */
static bool take_name_word(const char **name, const char *typed)
{
	size_t len = strcspn(*name, " "), typed_len = strlen(typed);

	if (typed_len > len || typed_len < KS_MIN(len, 3) || strncmp(*name, typed, typed_len) != 0)
		return false;
	*name += len + ((*name)[len] == ' ');
	return true;
}

static void gather_options(struct ks_option_set *set, const struct ks_command *command, void *args,
			   struct ks_cli *cli)
{
	ks_option_set_add(set, command->options, args);
	ks_option_set_add(set, ks_global_options, cli);
}

/*
 * Scores how well @argv names @command: 0 if it does not, more for a name of two words, and one
 * more if the command knows every option before its name. Options may stand anywhere, and only a
 * command's own table tells their values from its name. If @lenient, an unknown option may have a
 * value too.
 */
static int match_score(const struct ks_command *command, char **argv, bool lenient)
{
	KS_SCOPED(ks_option_set) set = { 0 };
	const char *name = command->name;
	struct ks_error ignored;
	bool may_be_value = false, knows_all = true;

	gather_options(&set, command, NULL, NULL);
	for (size_t at = 1; *name && argv[at] && strcmp(argv[at], "--") != 0;) {
		if (is_option(argv[at])) {
			bool is_known = !ks_option_set_parse(&set, argv, &at, true, &ignored);

			may_be_value = !is_known && lenient;
			knows_all &= is_known;
			continue;
		}
		if (!take_name_word(&name, argv[at++]) && !may_be_value)
			return 0;
		may_be_value = false;
	}
	return *name ? 0 : (strchr(command->name, ' ') ? 3 : 1) + knows_all;
}

static const struct ks_command *find_command(char **argv)
{
	const struct ks_command *found = NULL;
	int best = 0;

	for (int lenient = 0; !found && lenient < 2; lenient++) {
		for (const struct ks_command *const *command = ks_commands; *command; command++) {
			int score = match_score(*command, argv, lenient);

			found = score > best ? *command : found;
			best = KS_MAX(best, score);
		}
	}
	return found;
}

static bool takes_input(const struct ks_option_set *set)
{
	KS_VEC_FOR_EACH(bound, &set->list)
		if (bound->option.name && !strcmp(bound->option.name, "input"))
			return true;
	return false;
}

static int parse(struct ks_cli *cli, const struct ks_command *command, struct ks_option_set *set,
		 struct ks_error *err)
{
	const char *name = command->name;
	bool options_ended = false;

	KS_TRY(ks_option_set_presets(set, err));
	for (size_t at = 1; cli->argv[at];) {
		const char *word = cli->argv[at];

		if (!options_ended && is_option(word) && strcmp(word, "--") != 0) {
			KS_TRY(ks_option_set_parse(set, cli->argv, &at, *name, err));
			continue;
		}
		at++;
		if (!options_ended && is_option(word)) {
			/* `perf kmem record -- -o FILE -- COMMAND` hands options on to `record`. */
			options_ended = !command->runs_program || !cli->argv[at] ||
					!is_option(cli->argv[at]);
		} else if (!*name || !take_name_word(&name, word)) {
			KS_VEC_PUSH(&cli->operands, word);
			options_ended |= command->runs_program;
		}
	}
	if (cli->operands.len && !command->operands)
		return ks_fail(err, -EINVAL, "unexpected argument '%s'%s", cli->operands.items[0],
			       takes_input(set) ? "; name a recording with -i" : "");
	/* Without a slash, the program is looked for in PATH. */
	if (command->runs_program && cli->operands.len && strchr(cli->operands.items[0], '/'))
		KS_VEC_PUSH(&set->inputs, cli->operands.items[0]);
	KS_VEC_PUSH(&cli->operands, NULL);
	cli->operands.len--;
	if (cli->help)
		return 0;
	KS_TRY(ks_option_rules_check(set, global_rules, err));
	return ks_option_rules_check(set, command->rules, err);
}

static int run_parsed(struct ks_cli *cli, const struct ks_command *command, const void *args,
		      struct ks_error *err)
{
	if (cli->filter)
		ks_filter_track_matches(cli->filter, &cli->options->arena);
	if (ks_option_is_given(cli->options, "--all-cpus") &&
	    ks_option_is_given(cli->options, "--pid --tid"))
		ks_warn(&cli->notes, "-p and -t override -a, as in perf");
	if (ks_option_is_given(cli->options, "--all-cpus") &&
	    ks_option_is_given(cli->options, "--uid"))
		ks_warn(&cli->notes, "-u overrides -a, as in perf");

	int ret = command->run(cli, args, err);

	/* Usage errors and unreadable files end a run before anything can match. */
	if (ret >= 0)
		ks_cli_note_unmatched(cli);
	return ret;
}

static int run_command(const struct ks_command *command, char **argv)
{
	struct ks_cli cli = { .argv = argv };
	KS_AUTO_FREE void *args = ks_calloc(1, command->args_size);
	struct ks_option_set set = { 0 };
	struct ks_error err = { 0 };

	set.notes = &cli.notes;
	cli.options = &set;
	cli.inputs = &set.inputs;
	gather_options(&set, command, args, &cli);
	if (command->filter_end)
		cli.filter = (struct ks_filter *)((char *)args + command->filter_end) - 1;

	int ret = parse(&cli, command, &set, &err);

	if (!ret && cli.help)
		ks_help_command(stdout, command);
	else if (!ret)
		ret = run_parsed(&cli, command, args, &err);
	if ((ret == -ENODATA || ret == -ENOTSUP) && cli.input_fault.code)
		err = cli.input_fault;
	if (ret >= 0 && (fflush(stdout) || ferror(stdout)))
		ret = ks_fail(&err, -EIO, "cannot write the result: %m");

	ks_cli_show_notes(&cli);
	if (ret == -EINVAL)
		ks_cli_say("%s; see `kvmscope %s --help`", err.msg, command->name);
	else if (ret < 0)
		ks_cli_say("%s", err.msg);
	ks_option_set_fini(&set);
	ks_strings_fini(&cli.operands);
	ks_notes_fini(&cli.notes);
	return ret >= 0 ? ret : ret == -EINVAL ? KS_EXIT_USAGE : KS_EXIT_FAILED;
}

/* A user who typed only `kvmscope` may not know which command failed, or that there are others. */
static int run_default_command(char *program)
{
	char vcpu[] = "vcpu", live[] = "live";
	int status = run_command(&ks_cmd_vcpu_live, (char *[]){ program, vcpu, live, NULL });

	if (status == KS_EXIT_FAILED)
		ks_cli_say(
			"with no command it runs `vcpu live`; `kvmscope --help` lists the others");
	return status;
}

/* The first command of a family, such as `kmem`, whose word was typed; or NULL. */
static const struct ks_command *find_family(char **argv)
{
	for (size_t at = 1; argv[at] && strcmp(argv[at], "--") != 0; at++) {
		for (const struct ks_command *const *command = ks_commands; *command; command++) {
			const char *rest = (*command)->name;

			if (take_name_word(&rest, argv[at]) && *rest)
				return *command;
		}
	}
	return NULL;
}

static int run_no_command(char **argv)
{
	const struct ks_command *family = find_family(argv);
	const char *first = argv[1];

	if (first && (!strcmp(first, "--version") || !strcmp(first, "version"))) {
		puts("kvmscope " KS_VERSION);
		return KS_EXIT_OK;
	}
	for (size_t at = 1; argv[at]; at++) {
		if (!strcmp(argv[at], "--help") || !strcmp(argv[at], "-h") ||
		    !strcmp(argv[at], "help")) {
			const struct ks_command *topic = find_command(argv + at);

			if (topic)
				ks_help_command(stdout, topic);
			else if (family)
				ks_help_family(stdout, family);
			else
				ks_help_overview(stdout);
			return KS_EXIT_OK;
		}
	}
	if (!first && ks_tui_is_possible())
		return run_default_command(argv[0]);
	if (!first) {
		ks_help_overview(stderr);
		return KS_EXIT_USAGE;
	}

	KS_SCOPED(ks_buf) typed = { 0 };

	for (size_t at = 1; argv[at]; at++)
		ks_buf_format(&typed, "%s%s", at > 1 ? " " : "", argv[at]);
	ks_cli_say("'%s' names no command; %s", ks_buf_text(&typed),
		   family ? "choose a subcommand" : "`kvmscope --help` lists them");
	if (family)
		ks_help_family(stderr, family);
	return KS_EXIT_USAGE;
}

int ks_cli_parse_only(char **argv, struct ks_error *err)
{
	const struct ks_command *command = find_command(argv);

	if (!command)
		return ks_fail(err, -EINVAL, "it names no command");

	struct ks_cli cli = { .argv = argv };
	KS_AUTO_FREE void *args = ks_calloc(1, command->args_size);
	KS_SCOPED(ks_option_set) set = { 0 };

	gather_options(&set, command, args, &cli);

	int ret = parse(&cli, command, &set, err);

	ks_strings_fini(&cli.operands);
	return ret;
}

int ks_cli_main(char **argv)
{
	if (!argv[0])
		return KS_EXIT_USAGE;

	const struct ks_command *command = find_command(argv);

	return command ? run_command(command, argv) : run_no_command(argv);
}
