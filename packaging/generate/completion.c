#include "cli/options/help.h"
#include "generate.h"

static bool needs_value(const struct ks_option *option)
{
	return option->value && !option->bare;
}

static void put_spellings(FILE *out, const struct ks_option *option)
{
	if (option->letter)
		fprintf(out, " -%c", option->letter);
	if (option->name)
		fprintf(out, " --%s", option->name);
}

static void put_bash_command(FILE *out, const struct ks_command *command)
{
	KS_SCOPED(ks_option_set) set = { 0 };

	ks_help_options(&set, command);
	fprintf(out, "\t'%s')\n\t\toptions='", command->name);
	KS_VEC_FOR_EACH(bound, &set.list)
		put_spellings(out, &bound->option);
	fputs("'\n\t\tvalued='", out);
	KS_VEC_FOR_EACH(bound, &set.list)
		if (needs_value(&bound->option))
			put_spellings(out, &bound->option);
	fputs(" '\n\t\t;;\n", out);
}

/* Where nothing is offered, `-o default` lets readline offer files. */
void put_bash_completion(FILE *out)
{
	fputs("# shellcheck shell=bash\n"
	      "_kvmscope() {\n"
	      "\tlocal typed=${COMP_WORDS[COMP_CWORD]} command='' options='--help --version' "
	      "valued=''\n"
	      "\tlocal word name next='' names=(",
	      out);
	for (const struct ks_command *const *command = ks_commands; *command; command++)
		fprintf(out, " '%s'", (*command)->name);
	fputs(" )\n"
	      "\tfor word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n"
	      "\t\tfor name in \"${names[@]}\"; do\n"
	      "\t\t\tif [[ \"$name \" == \"${command:+$command }$word \"* ]]; then\n"
	      "\t\t\t\tcommand=${command:+$command }$word\n"
	      "\t\t\t\tbreak\n"
	      "\t\t\tfi\n"
	      "\t\tdone\n"
	      "\tdone\n"
	      "\tfor name in \"${names[@]}\"; do\n"
	      "\t\t[[ $name == \"${command:+$command }\"* ]] || continue\n"
	      "\t\tname=${name#\"${command:+$command }\"}\n"
	      "\t\tnext+=\" ${name%% *}\"\n"
	      "\tdone\n"
	      "\tcase $command in\n",
	      out);
	for (const struct ks_command *const *command = ks_commands; *command; command++)
		put_bash_command(out, *command);
	fputs("\tesac\n"
	      "\tCOMPREPLY=()\n"
	      "\t[[ $valued != *\" ${COMP_WORDS[COMP_CWORD-1]} \"* ]] || return 0\n"
	      "\t[[ $typed != -* ]] || next=$options\n"
	      "\tmapfile -t COMPREPLY < <(compgen -W \"$next\" -- \"$typed\" | sort -u)\n"
	      "}\n"
	      "complete -o default -F _kvmscope kvmscope\n",
	      out);
}

/* Escapes @text for use inside single quotes, in a specification for _arguments or _describe. */
static void put_zsh_text(FILE *out, const char *text)
{
	for (; *text; text++) {
		if (*text == '\'')
			fputs("'\\'", out);
		else if (strchr("[]:\\", *text))
			fputc('\\', out);
		fputc(*text, out);
	}
}

static void put_zsh_option(FILE *out, const struct ks_option *option, bool is_long)
{
	if (is_long)
		fprintf(out, " \\\n\t\t'*--%s%s[", option->name,
			needs_value(option) ? "="
			: option->value	    ? "=-"
					    : "");
	else
		fprintf(out, " \\\n\t\t'*-%c%s[", option->letter, needs_value(option) ? "+" : "");
	put_zsh_text(out, option->help);
	fputc(']', out);
	if (needs_value(option) || (option->value && is_long)) {
		fputs(option->bare ? "::" : ":", out);
		put_zsh_text(out, option->value);
		fputs(!strcmp(option->value, "FILE")  ? ":_files"
		      : !strcmp(option->value, "DIR") ? ":_files -/"
						      : ": ",
		      out);
	}
	fputc('\'', out);
}

static void put_zsh_command(FILE *out, const struct ks_command *command)
{
	KS_SCOPED(ks_option_set) set = { 0 };

	ks_help_options(&set, command);
	fprintf(out, "'%s')\n\t_arguments -s -S '*:argument:%s'", command->name,
		command->operands ? "_default" : "->word");
	KS_VEC_FOR_EACH(bound, &set.list) {
		if (bound->option.letter)
			put_zsh_option(out, &bound->option, false);
		if (bound->option.name)
			put_zsh_option(out, &bound->option, true);
	}
	fputs("\n\t;;\n", out);
}

void put_zsh_completion(FILE *out)
{
	fputs("#compdef kvmscope\n"
	      "local context state state_descr line word name command=\n"
	      "local -A opt_args\n"
	      "local -a next\n"
	      "local -A summaries=(\n",
	      out);
	for (const struct ks_command *const *command = ks_commands; *command; command++) {
		fprintf(out, "\t'%s' '", (*command)->name);
		put_zsh_text(out, (*command)->summary);
		fputs("'\n", out);
	}
	fputs(")\n"
	      "for word in ${words[2,CURRENT-1]}; do\n"
	      "\tname=${command:+$command }$word\n"
	      "\t[[ -z ${summaries[(i)${(b)name}(| *)]} ]] || command=$name\n"
	      "done\n"
	      "for name in ${(k)summaries}; do\n"
	      "\t[[ $name == ${command:+$command }* ]] || continue\n"
	      "\tword=${name#${command:+$command }}\n"
	      "\t[[ $word == *' '* ]] && next+=(${word%% *}) || next+=($word:$summaries[$name])\n"
	      "done\n"
	      "(($#next == 0)) || _describe command next\n"
	      "case $command in\n",
	      out);
	for (const struct ks_command *const *command = ks_commands; *command; command++)
		put_zsh_command(out, *command);
	fputs("esac\n", out);
}
