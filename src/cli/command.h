/* command.h - a subcommand. Each is one file, commands/NAME.c, which defines ks_cmd_NAME. */
#pragma once
#include "base/notes.h"
#include "cli/options/option_rules.h"

enum ks_exit_status { KS_EXIT_OK, KS_EXIT_FAILED, KS_EXIT_USAGE, KS_EXIT_DAMAGED };

/* One run of the program. */
struct ks_cli {
	char **argv;		    /* the whole command line */
	struct ks_strings operands; /* followed by NULL, so that they can be run */
	struct ks_option_set *options;
	struct ks_strings *inputs; /* borrowed paths of the files that the command reads */
	struct ks_notes notes;
	struct ks_error input_fault; /* damage that explains a later -ENODATA or -ENOTSUP */
	struct ks_filter *filter;    /* that of the command's options, or NULL */
	bool is_live;		     /* results repeat, so more may yet match the filter */
	bool verbose, quiet, help;
};

/* How `kvmscope --help` groups the commands. */
enum ks_topic {
	KS_TOPIC_WHY,
	KS_TOPIC_PROFILE,
	KS_TOPIC_EXITS,
	KS_TOPIC_VCPU,
	KS_TOPIC_IO,
	KS_TOPIC_KMEM,
	KS_TOPIC_OTHER
};

struct ks_example {
	const char *purpose, *line;
};

struct ks_command {
	const char *name; /* one word or two */
	const char *summary;
	enum ks_topic topic;
	const char *operands; /* for help; NULL if it takes none */
	bool runs_program;    /* its operands are a command line, at which its options end */
	struct ks_example examples[6]; /* at least the last one stays empty */
	const struct ks_option *options;
	const struct ks_option_rule *rules; /* may be NULL */
	size_t args_size;
	size_t filter_end; /* KS_FILTER_IN(), to warn of what matches nothing; or 0 */

	/* Returns an exit status; or fails, where -EINVAL means wrong usage. */
	int (*run)(struct ks_cli *cli, const void *args, struct ks_error *err);
};

#define KS_FILTER_IN(type, member) (offsetof(type, member) + sizeof(struct ks_filter))

#define KS_COMMAND(name) extern const struct ks_command ks_cmd_##name;
#include "commands.inc"
#undef KS_COMMAND

/* Every command, followed by NULL. */
extern const struct ks_command *const ks_commands[];
/* The options that every command takes. They fill a struct ks_cli. */
extern const struct ks_option ks_global_options[];

/* The whole program. Returns its exit status. */
int ks_cli_main(char **argv);

/* Parses a command line and runs nothing, so that tests can check those that record. */
KS_MUST_CHECK int ks_cli_parse_only(char **argv, struct ks_error *err);

/* Once all is read: warns of each entry of the filter's lists that has matched nothing. */
void ks_cli_note_unmatched(struct ks_cli *cli);

/* Prints the notes that have not been shown yet, to standard error. */
void ks_cli_show_notes(struct ks_cli *cli);

/* Prints one line to standard error, with any control characters made harmless. */
KS_PRINTF(1, 2) void ks_cli_say(const char *fmt, ...);
